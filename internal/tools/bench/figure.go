package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// figure is a ratio of two medians, or one median alone.
type figure struct {
	label        string
	kind         figureKind
	ours, theirs series
	// The ratio must reach bar, and should reach goal. Zero sets none.
	bar, goal float64
}

type figureKind int

const (
	alone   figureKind = iota
	cost               // ours over theirs; less is better
	speedUp            // theirs over ours; more is better
	gain               // ours over theirs; more is better
)

// versus compares trellisc with a peer.
func versus(peer contestant, kind figureKind, what quantity, label string) figure {
	return between(trellisc.name, peer.name, kind, what, label)
}

func between(ours, theirs string, kind figureKind, what quantity, label string) figure {
	return figure{label: label, kind: kind, ours: series{ours, what}, theirs: series{theirs, what}}
}

func absolute(what quantity, label string) figure {
	return figure{label: label, ours: series{trellisc.name, what}}
}

func (f figure) aiming(bar, goal float64) figure {
	f.bar, f.goal = bar, goal
	return f
}

func (f figure) series() []series {
	if f.kind == alone {
		return []series{f.ours}
	}
	return []series{f.ours, f.theirs}
}

// row is a figure as text.
type row struct{ value, bar, goal, medians string }

func (f figure) row(r result) row {
	text := row{bar: f.limit(f.bar), goal: f.limit(f.goal)}
	ours, haveOurs := r.Medians[f.ours.String()]
	theirs, haveTheirs := r.Medians[f.theirs.String()]
	switch {
	case haveOurs && f.kind == alone:
		text.value = f.ours.what.unit.format(ours)
	case haveOurs && haveTheirs:
		ratio, _ := f.ratio(r)
		text.value = threeDigits(ratio)
		text.bar += f.verdict(ratio, f.bar)
		text.goal += f.verdict(ratio, f.goal)
		text.medians = f.ours.what.unit.format(ours) + " against " + f.theirs.what.unit.format(theirs)
	case haveOurs && f.theirs.who == pgIVM.name:
		text.value = "pg_ivm is not available"
	default:
		text.value = notMeasured
	}
	if f.gaveWay(r) {
		text.value += byBuild
	}
	return text
}

const notMeasured, byBuild = "not measured", " (rebuilt)"

// ratio reports false unless the result has both medians.
func (f figure) ratio(r result) (float64, bool) {
	ours, haveOurs := r.Medians[f.ours.String()]
	theirs, haveTheirs := r.Medians[f.theirs.String()]
	if f.kind == speedUp {
		ours, theirs = theirs, ours
	}
	return ours / theirs, haveOurs && haveTheirs
}

// gaveWay reports whether a build took the place of a page in any sample behind the figure.
func (f figure) gaveWay(r result) bool {
	return slices.ContainsFunc(f.series(), func(s series) bool {
		return r.Medians[series{s.who, gaveWay.of(s.what.label)}.String()] > 0
	})
}

func (f figure) limit(limit float64) string {
	switch {
	case limit == 0:
		return ""
	case f.kind == cost:
		return "≤ " + threeDigits(limit)
	}
	return "≥ " + threeDigits(limit)
}

func (f figure) verdict(ratio, limit float64) string {
	switch {
	case limit == 0:
		return ""
	case f.kind == cost && ratio <= limit, f.kind != cost && ratio >= limit:
		return ", met"
	}
	return ", missed"
}

func printFigures(out io.Writer, m measure, r result) {
	titled := func(title, limit string) string {
		if limit == "" {
			return ""
		}
		return title + " " + limit
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.DiscardEmptyColumns)
	for _, f := range m.figures {
		text := f.row(r)
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\t%s\n", f.label, text.value, text.medians, titled("bar", text.bar), titled("goal", text.goal))
	}
	w.Flush()
}
