package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

type unit int

const (
	seconds unit = iota
	bytes
	perSecond
	number
)

// quantity is something that is sampled.
type quantity struct {
	name string
	unit unit
	// label tells apart the quantities of a measure's several changes.
	label string
}

func (q quantity) of(label string) quantity {
	q.label = label
	return q
}

func (q quantity) String() string {
	if q.label == "" {
		return q.name
	}
	return q.label + ", " + q.name
}

// series is one quantity of one entrant.
type series struct {
	who  string
	what quantity
}

func (s series) String() string { return s.who + ": " + s.what.String() }

type samples map[series][]float64

func (all samples) medians() map[string]float64 {
	medians := map[string]float64{}
	for s, values := range all {
		medians[s.String()] = significant(quantile(values, 0.5), 5)
	}
	return medians
}

// print shows every series with its spread, which says how far to trust a figure.
func (all samples) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	byQuantity := func(a, b series) int {
		return cmp.Or(cmp.Compare(a.what.String(), b.what.String()), cmp.Compare(a.who, b.who))
	}
	for _, s := range slices.SortedFunc(maps.Keys(all), byQuantity) {
		at := func(q float64) string { return s.what.unit.format(quantile(all[s], q)) }
		fmt.Fprintf(w, "      %s\t%s\t%s\tquartiles %s to %s of %d\n", s.what, s.who, at(0.5), at(0.25), at(0.75), len(all[s]))
	}
	w.Flush()
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

func significant(value float64, digits int) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64) // It parses what it printed.
	return rounded
}

func threeDigits(value float64) string {
	return strconv.FormatFloat(significant(value, 3), 'f', -1, 64)
}

func (u unit) format(value float64) string {
	value = significant(value, 3)
	names := []string{"/s"}
	switch u {
	case seconds:
		value, names = value*1e6, []string{" µs", " ms", " s"}
	case number:
		names = []string{""}
	case bytes:
		names = []string{" B", " kB", " MB", " GB"}
	}
	for len(names) > 1 && value >= 1000 {
		value, names = value/1000, names[1:]
	}
	return threeDigits(value) + names[0]
}
