package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

const everydayTable = "everyday"

// aspect is a cost that the everyday shapes are compared by.
type aspect struct {
	label      string
	what, over quantity
	// changes is small or large where the aspect is the drain after such a change.
	changes string
}

var aspects = []aspect{
	{"build over REFRESH", buildTime, refreshTime, ""},
	{"build over REFRESH or scan", buildTime, yardstick, ""},
	{"hidden tables over sources", hiddenBytes, sourceBytes, ""},
	{"small change over REFRESH", catchUpTime, refreshTime, small},
	{"large change over REFRESH", catchUpTime, refreshTime, large},
}

// figures has one for each of the shape's changes that the aspect is about, which may be none.
func (a aspect) figures(s shape) (all []figure) {
	of := func(label string) figure {
		ours, theirs := series{trellisc.name, a.what.of(label)}, series{trellisc.name, a.over}
		return figure{label: ours.what.String() + " over " + a.over.name, kind: cost, ours: ours, theirs: theirs}
	}
	if a.changes == "" {
		return []figure{of("")}
	}
	for _, c := range s.changes {
		if c.kind == a.changes {
			all = append(all, of(c.label))
		}
	}
	return all
}

// worst returns the highest of a shape's figures, and its text. That is empty if there is none.
func (a aspect) worst(s shape, r result) (highest float64, text string) {
	for _, f := range a.figures(s) {
		if ratio, ok := f.ratio(r); ok && ratio >= highest {
			highest, text = ratio, f.row(r).value
		}
	}
	return highest, text
}

// everydayRows has a heading, and a row for each shape.
func everydayRows(results map[string]result) [][]string {
	rows := [][]string{{"Shape", "REFRESH"}}
	for _, a := range aspects {
		rows[0] = append(rows[0], a.label)
	}
	for _, s := range everydayShapes {
		r := results[s.measureName()]
		cells := []string{s.name, absolute(refreshTime, "").row(r).value}
		for _, a := range aspects {
			_, text := a.worst(s, r)
			cells = append(cells, text)
		}
		rows = append(rows, cells)
	}
	return rows
}

// everydaySummary has a heading, and a row for each aspect.
func everydaySummary(results map[string]result) [][]string {
	rows := [][]string{{"What", "Shapes", "Median", "Worst", "Worst shape"}}
	for _, a := range aspects {
		var ratios []float64
		var worst, worstShape string
		for _, s := range everydayShapes {
			if ratio, text := a.worst(s, results[s.measureName()]); text != "" {
				if ratios = append(ratios, ratio); ratio == slices.Max(ratios) {
					worst, worstShape = text, s.name
				}
			}
		}
		median := notMeasured
		if len(ratios) > 0 {
			median = threeDigits(quantile(ratios, 0.5))
		}
		rows = append(rows, []string{a.label, strconv.Itoa(len(ratios)), median, worst, worstShape})
	}
	return rows
}

// printEveryday sums up the shapes of a run, if it had any.
func printEveryday(out io.Writer, results map[string]result) {
	if !slices.ContainsFunc(everydayShapes, func(s shape) bool { return results[s.measureName()].Medians != nil }) {
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, rows := range [][][]string{everydayRows(results), everydaySummary(results)} {
		fmt.Fprintln(w)
		for _, cells := range rows {
			fmt.Fprintln(w, strings.Join(cells, "\t"))
		}
	}
	w.Flush()
}
