package assess

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/ir"
)

// Below these, a cost is too small to hold against a view, or too briefly observed.
const (
	noticeableBytes   = 1 << 20
	noticeableRows    = 1000
	noticeableLoad    = 0.05 // of a processor
	noticeableSeconds = 3600
)

// measure fills in a report's figures and verdict, and adds the view to estimates.
func (a *Assessor) measure(ctx context.Context, report *Report, view *ir.View, estimates map[ir.Name]estimate.Estimate) {
	report.Indexes = slices.Concat(view.SavingIndexes(), view.RecomputeIndexes())
	report.Reads, report.Refreshes = a.usage.of(view.Name)
	e, err := a.estimator.View(ctx, view, estimates)
	if err != nil {
		report.Verdict, report.Reason = Doubtful, "it compiles, but its cost cannot be estimated: "+describe(err)
		report.Remedy = "assess it as a role that may read its tables, while they are not locked"
		return
	}
	estimates[view.Name] = e
	report.Rows, report.StateBytes, report.TargetBytes, report.SourceBytes = whole(e.Rows), whole(e.StateBytes), whole(e.TargetBytes), whole(e.SourceBytes)
	report.QuerySeconds, report.BuildSeconds = rounded(e.QuerySeconds), rounded(e.BuildSeconds)
	for _, c := range e.Changes {
		change := Change{Table: c.Table.String(), Rows: rounded(c.Rows), Seconds: rounded(c.Seconds)}
		if c.Observed > 0 {
			change.WritesPerSecond = new(rounded(c.Writes / c.Observed))
		}
		report.Changes = append(report.Changes, change)
	}
	var saved float64
	for _, index := range view.SavingIndexes() {
		report.Savings, saved = append(report.Savings, Saving{index, whole(e.Savings[index])}), saved+e.Savings[index]
	}
	for _, table := range e.Unanalyzed {
		report.Notes = append(report.Notes, fmt.Sprintf("%s has no statistics that this role can see, so the figures are guesses; ANALYZE it", table))
	}
	if view.RowSecurityOff && report.Kind != InFile {
		report.Notes = append(report.Notes, "its table would not inherit the row security of its sources; give it policies of its own")
	}
	report.Verdict, report.Reason = Doubtful, doubt(*report, view, e)
	if report.Reason == "" {
		report.Verdict, report.Reason = Adopt, gain(max(1, typical(e).Rows), sourceRows(e))
	} else if saved > max(noticeableBytes, e.StateBytes/2) {
		report.Remedy = "most of its state would go with the indexes that are listed; create them and assess it again"
	}
}

// gain is the reason for adopting a view, from the rows that a change touches and those that the query reads.
func gain(touched, read float64) string {
	change := fmt.Sprintf("a change touches about %.0f rows", touched)
	if touched < 1.5 {
		change = "a change touches about 1 row"
	}
	if read <= touched && read < noticeableRows {
		return change + ", which costs little, but its sources are still too small to show a gain"
	}
	return fmt.Sprintf("%s, where the query reads %.0f", change, read)
}

// doubt says why a view would probably cost more than it saves. It is empty if it would not.
func doubt(report Report, view *ir.View, e estimate.Estimate) string {
	change := typical(e)
	switch upkeep, today := load(report, e); {
	case report.Kind == Plain && view.RowSecurityOff:
		return "its sources have row security, which a table cannot apply as the view does"
	case report.Kind != Materialized && onlyCopies(view) && e.Rows > max(noticeableRows, sourceRows(e)/2):
		return "it would copy most of one table, which is as quick to read as the copy"
	case e.StateBytes > max(noticeableBytes, e.SourceBytes):
		return fmt.Sprintf("its state would be %.1f times the size of its sources", e.StateBytes/e.SourceBytes)
	case change.Rows > noticeableRows && change.Seconds > e.QuerySeconds/2:
		return fmt.Sprintf("one change touches about %.0f rows, which costs about as much as running the query", change.Rows)
	case today >= 0 && upkeep > max(noticeableLoad, today):
		return fmt.Sprintf("following the writes would keep %.0f%% of a processor busy, and its reads and refreshes take %.1f%%", 100*upkeep, 100*today)
	}
	return ""
}

// onlyCopies reports whether a view neither joins nor summarises.
func onlyCopies(view *ir.View) bool {
	return len(view.Sources) == 1 && !slices.ContainsFunc(view.Nodes, func(n ir.Node) bool {
		_, isSide := n.(*ir.Side)
		return !isSide
	})
}

// typical averages the changes by how often each table is written, or where that is unknown by its size.
func typical(e estimate.Estimate) (mean estimate.Change) {
	written := slices.ContainsFunc(e.Changes, func(c estimate.Change) bool { return c.Writes > 0 })
	var total float64
	for _, c := range e.Changes {
		weight := c.TableRows
		if written {
			weight = c.Writes
		}
		total, mean.Rows, mean.Seconds = total+weight, mean.Rows+weight*c.Rows, mean.Seconds+weight*c.Seconds
	}
	return estimate.Change{Rows: mean.Rows / max(total, 1), Seconds: mean.Seconds / max(total, 1)}
}

// load returns the shares of a processor that maintenance would take, and that the view takes today. The latter is -1 if unknown.
func load(report Report, e estimate.Estimate) (upkeep, today float64) {
	for _, c := range e.Changes {
		if c.Observed >= noticeableSeconds {
			upkeep += c.Seconds * c.Writes / c.Observed
		}
	}
	today = -1
	for _, usage := range []*Usage{report.Reads, report.Refreshes} {
		if usage != nil && usage.Observed >= noticeableSeconds {
			today = max(today, 0) + usage.Seconds/usage.Observed
		}
	}
	return min(upkeep, 1), today
}

func sourceRows(e estimate.Estimate) (rows float64) {
	for _, c := range e.Changes {
		rows += c.TableRows
	}
	return rows
}

// whole allows for a cross join, whose size no integer holds.
func whole(figure float64) int64 { return int64(min(figure, 1<<53)) }

// rounded keeps two digits, which is more than an estimate knows.
func rounded(figure float64) float64 {
	short, _ := strconv.ParseFloat(strconv.FormatFloat(figure, 'g', 2, 64), 64)
	return short
}

// describe leaves out the severity and the code of a server's error.
func describe(err error) string {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return strings.Replace(err.Error(), server.Error(), server.Message, 1)
	}
	return err.Error()
}
