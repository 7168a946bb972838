// Package estimate says what maintaining a view would cost on a server. It walks the view's nodes with the
// server's statistics, as a planner walks a plan. It writes nothing, and reads no row of any source.
package estimate

import (
	"context"
	"fmt"

	"github.com/trellisc/trellisc/ir"
)

// The times that work takes, in seconds. They give an order of magnitude, on a server whose data is in memory.
const (
	perCostUnit = 1e-5 // of the planner's
	perRowRead  = 1e-6
	perRowBuilt = 4e-6
	perRowMoved = 2e-5
	// buildsPerQuery is how many times a build does the work of its query, before it writes.
	buildsPerQuery = 1.5
)

// Estimate is what one view would cost.
type Estimate struct {
	// Rows is the number of rows in the result.
	Rows float64
	// StateBytes is the size of the hidden tables, and SourceBytes that of the sources, each with their indexes.
	StateBytes, TargetBytes, SourceBytes float64
	// QuerySeconds is the time of the plain query, and BuildSeconds that of a build.
	QuerySeconds, BuildSeconds float64
	Changes                    []Change
	// Savings has the bytes of state that each of the view's SavingIndexes would spare.
	Savings map[string]float64
	// Unanalyzed lists the sources that have no statistics, for which the figures are guesses.
	Unanalyzed []ir.Name

	// columns describes the result to a view that reads it.
	columns map[string]value
}

// Change is what it costs that one row of a source changes.
type Change struct {
	Table ir.Name
	// TableRows is the size of the source.
	TableRows float64
	// Rows counts the cells and rows of the result that change with it, and Seconds is the time of that.
	Rows, Seconds float64
	// Writes counts the changes of the last Observed seconds. Both are 0 where they are unknown, as on a standby.
	Writes, Observed float64
}

// Server estimates the views of one database.
type Server struct {
	session Session
	tables  map[ir.Name]*table
	// failures keeps a table that is locked from making each of its views wait.
	failures map[ir.Name]error
}

// NewServer returns a Server that asks through session.
func NewServer(session Session) *Server {
	return &Server{session: session, tables: map[ir.Name]*table{}, failures: map[ir.Name]error{}}
}

// estimator is the state of one view's estimate.
type estimator struct {
	ctx     context.Context
	session Session
	// Each source is in tables or in lowers.
	tables map[ir.Name]*table
	lowers map[ir.Name]Estimate

	relations map[ir.Node]relation
	// read counts the cells that a change to each source has read, beyond those that it writes.
	read map[*ir.Source]float64
}

// View estimates a view. Lowers has the estimates of the views that it reads and that are not maintained yet.
func (s *Server) View(ctx context.Context, view *ir.View, lowers map[ir.Name]Estimate) (Estimate, error) {
	e := &estimator{
		ctx: ctx, session: s.session, tables: map[ir.Name]*table{}, lowers: lowers,
		relations: map[ir.Node]relation{}, read: map[*ir.Source]float64{},
	}
	for _, source := range view.Sources {
		if _, isLower := lowers[source.Table]; isLower {
			continue
		}
		if s.tables[source.Table] == nil && s.failures[source.Table] == nil {
			s.tables[source.Table], s.failures[source.Table] = readTable(ctx, s.session, source.Table)
		}
		if err := s.failures[source.Table]; err != nil {
			return Estimate{}, fmt.Errorf("%s: %w", source.Table, err)
		}
		e.tables[source.Table] = s.tables[source.Table]
	}
	return e.view(view), ctx.Err()
}

func (e *estimator) view(view *ir.View) Estimate {
	for _, n := range view.Nodes {
		e.node(n)
	}
	target := e.filter(e.input(view.Target.From), view.Target.Where)
	result := Estimate{Rows: target.rows, Savings: map[string]float64{}, columns: map[string]value{}}
	var width float64
	for _, output := range view.Target.Columns {
		result.columns[output.Name] = e.value(target, output.Expr)
		width += result.columns[output.Name].width
	}
	result.TargetBytes = tableBytes(target.rows, width, hashWidth)

	built, moved := target.rows, addReach(map[*ir.Source]float64{}, target.reach)
	for _, side := range view.Stored() {
		cells := e.side(side)
		result.StateBytes += cellBytes(side, cells)
		built += cells.rows
		addReach(moved, cells.reach)
	}
	for _, saving := range view.Savings {
		alone := ir.View{Savings: []ir.Saving{saving}}
		for _, index := range alone.SavingIndexes() {
			result.Savings[index] += cellBytes(saving.Side, e.side(saving.Side))
		}
	}
	result.StateBytes += e.matchesBytes(view) + sourceOverhead*float64(len(view.Sources))

	var sourceRows float64
	for _, source := range view.Sources {
		change := Change{Table: source.Table, TableRows: e.input(source).rows, Rows: moved[source]}
		change.Seconds = moved[source]*perRowMoved + e.read[source]*perRowRead
		sourceRows += change.TableRows
		if t := e.tables[source.Table]; t == nil {
			result.SourceBytes += e.lowers[source.Table].TargetBytes
		} else {
			result.SourceBytes += t.Bytes
			if !t.Standby {
				change.Writes, change.Observed = t.Writes, t.Seconds
			}
			if len(t.columns) == 0 && t.Bytes > tableOverhead {
				result.Unanalyzed = append(result.Unanalyzed, t.name)
			}
		}
		result.Changes = append(result.Changes, change)
	}
	result.QuerySeconds = e.querySeconds(view, sourceRows)
	result.BuildSeconds = buildsPerQuery*result.QuerySeconds + built*perRowBuilt
	// A page that would cost more than a build becomes one.
	for i, change := range result.Changes {
		result.Changes[i].Seconds = min(change.Seconds, result.BuildSeconds)
	}
	return result
}

// matchesBytes returns the size of the tables in which products count the matches of each join key.
func (e *estimator) matchesBytes(view *ir.View) (bytes float64) {
	for _, n := range view.Nodes {
		if p, joins := n.(*ir.Product); joins && view.Concurrent {
			a, b := e.side(p.A), e.side(p.B)
			key := a.of(keys(p.A)[:p.On])
			rows := max(combinations(key, a.rows), combinations(b.of(keys(p.B)[:p.On]), b.rows))
			bytes += tableBytes(rows, widthOf(key)+countWidth, widthOf(key))
		}
	}
	return bytes
}

// querySeconds asks the planner, which cannot answer for a query that reads a view that does not exist yet.
func (e *estimator) querySeconds(view *ir.View, sourceRows float64) float64 {
	session := e.session
	session.SearchPath = view.SearchPath
	planned, err := explain(e.ctx, session, view.Query)
	if err != nil {
		return sourceRows * perRowRead
	}
	return planned.Cost * perCostUnit
}
