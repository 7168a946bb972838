package main

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// shape is an everyday view, with its data and its changes. Each file in everyday holds one.
type shape struct {
	name, about, schema, query string
	// data fills the tables. It has :rows for the size of the largest, which is rows at scale 1.
	data    string
	rows    int
	changes []shapeChange
}

// shapeChange is a write, in which :turn stands for 1 the first time, then 2, and so on.
type shapeChange struct{ kind, label, sql string }

//go:embed everyday/*.sql
var everydayFiles embed.FS

var (
	everydayShapes = readShapes()
	shapeHeading   = regexp.MustCompile(`(?m)^-- (about|rows|schema|query|data|small|large)(?:: |$)`)

	refreshTime = quantity{name: "REFRESH", unit: seconds}
	scanTime    = quantity{name: "scan of the sources", unit: seconds}
	// yardstick is the longer of those two. A REFRESH that reads a few rows by an index is no measure of a build.
	yardstick = quantity{name: "REFRESH or scan", unit: seconds}
)

// readShapes panics on a faulty file, as the files are part of the program.
func readShapes() (shapes []shape) {
	files, _ := fs.Glob(everydayFiles, "everyday/*.sql") // The pattern is valid.
	for _, file := range files {
		text, _ := everydayFiles.ReadFile(file) // It was just listed.
		s, err := parseShape(strings.TrimSuffix(path.Base(file), ".sql"), string(text))
		if err != nil {
			panic(fmt.Errorf("%s: %w", file, err))
		}
		shapes = append(shapes, s)
	}
	return shapes
}

func parseShape(name, text string) (s shape, err error) {
	bodies, sections, seen := shapeHeading.Split(text, -1)[1:], map[string]string{}, map[string]int{}
	for i, heading := range shapeHeading.FindAllStringSubmatch(text, -1) {
		kind, body := heading[1], strings.TrimSpace(bodies[i])
		sections[kind] = body
		if seen[kind]++; kind == small || kind == large {
			s.changes = append(s.changes, shapeChange{kind, fmt.Sprintf("%s change %d", kind, seen[kind]), body})
		}
	}
	s.name, s.about, s.schema, s.query, s.data = name, sections["about"], sections["schema"], sections["query"], sections["data"]
	s.rows, err = strconv.Atoi(sections["rows"])
	return s, err
}

func everydayMeasures() (all []measure) {
	for _, s := range everydayShapes {
		all = append(all, s.measure())
	}
	return all
}

func (s shape) measureName() string { return "everyday-" + strings.ReplaceAll(s.name, "_", "-") }

func (s shape) measure() measure {
	m := measure{name: s.measureName(), about: s.about, table: everydayTable, run: s.run}
	for _, a := range aspects {
		m.figures = append(m.figures, a.figures(s)...)
	}
	return m
}

func (s shape) run(ctx context.Context, t *trial) error {
	data := strings.ReplaceAll(s.data, ":rows", strconv.Itoa(t.scaled(s.rows)))
	w := workload{dataSet: dataSet{s.schema, data}, views: []view{{"maintained", s.query}}}
	serial := contestant{trellisc.name, func(ctx context.Context, w workload) (scripts, error) {
		all, err := compiled(trellisc.name, "SET TIME ZONE 'UTC';").scripts(ctx, w)
		all.prepare = "SET max_parallel_workers_per_gather = 0; CREATE MATERIALIZED VIEW refreshed AS " + s.query
		return all, err
	}}
	if err := t.enter(ctx, w, serial); err != nil {
		return err
	}
	e := t.entrants[0]
	e.record(buildTime, e.firstBuild.Seconds())
	if err := e.recordSizes(ctx, ""); err != nil {
		return err
	}
	if err := e.recordYardstick(ctx); err != nil {
		return err
	}
	// The changes are written for this many turns, and no more.
	turns := map[string]int{small: 5, large: 3}
	for _, c := range s.changes {
		for turn := range min(t.rounds, turns[c.kind]) {
			if err := e.change(ctx, c.label, write{sql: strings.ReplaceAll(c.sql, ":turn", strconv.Itoa(turn+1))}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *entrant) recordYardstick(ctx context.Context) error {
	var scan string
	if err := e.conn.QueryRow(ctx, `
		SELECT string_agg(format('SELECT count(t) FROM %I AS t', tablename), ';')
		FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'maintained'`).Scan(&scan); err != nil {
		return err
	}
	var longer float64
	for what, sql := range map[quantity]string{refreshTime: "REFRESH MATERIALIZED VIEW refreshed", scanTime: scan} {
		for range min(e.trial.rounds, 3) {
			took, err := e.timed(ctx, sql)
			if err != nil {
				return err
			}
			e.record(what, took.Seconds())
		}
		longer = max(longer, quantile(e.trial.samples[series{e.name, what}], 0.5))
	}
	e.record(yardstick, longer)
	return nil
}
