package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}

func read(t *testing.T, folder, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(folder, name))
	must(t, err)
	return string(text)
}

func TestMeasuresOnATinyShop(t *testing.T) {
	// Its own server, because a measure takes checkpoints.
	url := pgtest.Cluster(t, "fsync=off").URL()
	l, err := openLab(t.Context(), io.Discard, options{url: url, scale: 0.001, rounds: 1})
	must(t, err)
	for _, m := range []measure{moveCustomers, updateMany, eightWriters, latency, liveReadBusy, liveClients, everydayShapes[0].measure()} {
		taken, err := l.take(t.Context(), m)
		must(t, err)
		if median := taken.medians()[m.figures[0].ours.String()]; median <= 0 {
			t.Errorf("%s measured %v", m.name, median)
		}
	}

	_, err = l.take(t.Context(), measure{run: func(ctx context.Context, tr *trial) error {
		must(t, tr.enter(ctx, tr.shop(standard, revenue), refresh))
		return tr.entrants[0].exec(ctx, "DELETE FROM orders WHERE id = 1")
	}})
	if err == nil || !strings.Contains(err.Error(), "revenue differs from its query") {
		t.Errorf("a view that was left behind gave %v", err)
	}

	conn, err := l.connect(t.Context(), "postgres")
	must(t, err)
	defer conn.Close(t.Context())
	must(t, l.close())
	if left := pgtest.Values[string](t, conn, "SELECT datname FROM pg_database WHERE datname LIKE 'trellisc_bench%'"); len(left) > 0 {
		t.Errorf("left the databases %v", left)
	}
}

func TestInterleaveRotatesAndDropsTheFirstRound(t *testing.T) {
	tr := &trial{samples: samples{}}
	tr.entrants = []*entrant{{trial: tr, name: "a"}, {trial: tr, name: "b"}}
	var order string
	must(t, tr.interleave(2, func(e *entrant, round int) error {
		order += e.name
		e.record(writeTime, float64(round))
		return nil
	}))
	if got := tr.samples[series{"b", writeTime}]; order != "abbaab" || !slices.Equal(got, []float64{1, 2}) {
		t.Errorf("the order was %s, and b's samples %v", order, got)
	}
}

func TestQuantile(t *testing.T) {
	for q, want := range map[float64]float64{0: 1, 0.25: 1.75, 0.5: 3, 1: 100} {
		if got := quantile([]float64{100, 2, 1, 4}, q); got != want {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
}

func TestFigures(t *testing.T) {
	r := result{Medians: map[string]float64{"trellisc: write": 0.0009996, "trigger: write": 0.0004, "trellisc: writes": 12345, "trigger: writes": 10000}}
	for _, c := range []struct {
		figure figure
		want   row
	}{
		{versus(trigger, cost, writeTime, "").aiming(3, 2), row{"2.5", "≤ 3, met", "≤ 2, missed", "1 ms against 400 µs"}},
		{versus(trigger, speedUp, writeTime, "").aiming(1, 0), row{"0.4", "≥ 1, missed", "", "1 ms against 400 µs"}},
		{versus(trigger, gain, throughput, "").aiming(1, 2), row{"1.23", "≥ 1, met", "≥ 2, missed", "12300/s against 10000/s"}},
		{versus(pgIVM, gain, throughput, "").aiming(12, 0), row{value: "pg_ivm is not available", bar: "≥ 12"}},
		{versus(pgIVM, cost, buildTime, ""), row{value: "not measured"}},
		{absolute(writeTime, ""), row{value: "1 ms"}},
	} {
		if got := c.figure.row(r); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestProvenance(t *testing.T) {
	for insertManyRelease, want := range map[int]string{1: "figures in this table were measured on release 1", release: "figures of `insert-one` were measured on release 1"} {
		results := map[string]result{insertOne.name: {Release: 1}, insertMany.name: {Release: insertManyRelease}, build.name: {Release: release}}
		if got := provenance(insertOne.table, results); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := provenance(build.table, results); got != "" {
			t.Errorf("present figures are marked %q", got)
		}
	}
}

func TestEverydaySummaryTakesEachShapesSlowestChange(t *testing.T) {
	results := map[string]result{}
	for name, second := range map[string]float64{"chain-of-dimensions": 18, "children-as-json": 1, "parent-totals": 6} {
		results["everyday-"+name] = result{Medians: map[string]float64{
			"trellisc: REFRESH": 2, "trellisc: small change 1, catch-up": 4, "trellisc: small change 2, catch-up": second,
		}}
	}
	want := "| 3 | 3 | 9 | chain_of_dimensions |"
	if got := markdown(everydaySummary(results)); !strings.Contains(got, want) {
		t.Errorf("%s lacks %q", got, want)
	}
}

func TestChoose(t *testing.T) {
	usual, err := choose("")
	must(t, err)
	if len(usual) == 0 || slices.ContainsFunc(usual, func(m measure) bool { return m.optIn }) {
		t.Errorf("the default run has %d measures, or a slow one", len(usual))
	}
	named, err := choose("memory, sql-*")
	must(t, err)
	if len(named) != 1+len(sqlGroups) || named[0].name != "memory" {
		t.Errorf("chose %d measures, first %s", len(named), named[0].name)
	}
	if _, err := choose("build,biuld"); err == nil || !strings.Contains(err.Error(), `"biuld"`) {
		t.Errorf("a misspelt name gave %v", err)
	}
}

func TestPageFollowsTheResults(t *testing.T) {
	const committed = "../../../docs"
	docs := t.TempDir()
	for _, name := range []string{pageFile, resultsFile} {
		must(t, os.WriteFile(filepath.Join(docs, name), []byte(read(t, committed, name)), 0o600))
	}
	must(t, writePage(docs))
	for _, name := range []string{pageFile, chartFile} {
		if read(t, docs, name) != read(t, committed, name) {
			t.Errorf("docs/%s is stale: run make bench BENCHFLAGS=-write", name)
		}
	}

	must(t, saveResult(docs, insertOne.name, result{Release: 1, Medians: map[string]float64{"trellisc: write": 77, "bare table: write": 70}}))
	must(t, saveResult(docs, build.name, result{Release: release, Medians: map[string]float64{"trellisc: build": 90, "REFRESH: build": 30}}))
	must(t, saveResult(docs, backlog.name, result{Release: release, Medians: map[string]float64{
		"trellisc: catch-up": 8, "GROUP BY: catch-up": 2, "trellisc: pages that gave way to a build": 1,
	}}))
	must(t, writePage(docs))
	for _, want := range []string{"| 1.1 | 77 s against 70 s |\n", "| 3 | 90 s against 30 s |\n", "| 4 (rebuilt) | 8 s against 2 s |\n", "measured on release 1"} {
		if !strings.Contains(read(t, docs, pageFile), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if !strings.Contains(read(t, docs, chartFile), ">77 s<") {
		t.Error("the chart lacks the new median")
	}

	unclosed := strings.Replace(read(t, docs, pageFile), endMarker, "", 1)
	must(t, os.WriteFile(filepath.Join(docs, pageFile), []byte(unclosed), 0o600))
	if err := writePage(docs); err == nil || read(t, docs, pageFile) != unclosed {
		t.Errorf("a page without one end marker gave %v, or was changed", err)
	}
}
