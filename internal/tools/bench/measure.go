package main

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
)

// measure is one experiment, and the figures that follow from its medians.
type measure struct {
	name, about string
	// table names the table of docs/performance.md that shows the figures.
	table string
	// optIn measures are slow, and run only by name. Lasting ones run once, for -duration.
	optIn, lasting bool
	// run must leave every entrant current, as each is then checked against its query.
	run     func(context.Context, *trial) error
	figures []figure
}

var measures = slices.Concat(
	[]measure{
		insertOne, insertLoop, insertMany, fiveViews, eightWriters,
		oneChange, moveCustomers, updateMany, backlog, truncate, build, latency,
		footprint, snowflake, worstShape,
	},
	[]measure{liveRead, liveReadBusy, liveWhole, liveBehind, liveWrite, liveTransaction, liveClients},
	everydayMeasures(),
	sqlGroups,
	[]measure{tenfold, memory, steady, steadyOpen},
)

// choose returns the measures that a list of patterns names, or without one all that are not opt-in.
func choose(only string) ([]measure, error) {
	if only == "" {
		return slices.DeleteFunc(slices.Clone(measures), func(m measure) bool { return m.optIn }), nil
	}
	var chosen []measure
	for pattern := range strings.SplitSeq(only, ",") {
		before := len(chosen)
		for _, m := range measures {
			if matches, _ := path.Match(strings.TrimSpace(pattern), m.name); matches {
				chosen = append(chosen, m)
			}
		}
		if len(chosen) == before {
			return nil, fmt.Errorf("no measure is named %q: -list shows them", pattern)
		}
	}
	return chosen, nil
}

func listMeasures(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, m := range measures {
		about := m.about
		if m.optIn {
			about += " (only by name)"
		}
		fmt.Fprintf(w, "%s\t%s\n", m.name, about)
	}
	w.Flush()
}
