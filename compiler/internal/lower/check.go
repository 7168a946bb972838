package lower

import (
	"fmt"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// check makes sure that every expression reads only what its node gives, and not the
// clock. Printed as SQL, a stray column could silently bind to another of its name.
func (l *lowerer) check() {
	for _, n := range l.view.Nodes {
		for _, side := range ir.Sides(n) {
			for _, feed := range side.Feeds {
				l.checkReads(feed.From, expanded(feed), feed.Exprs())
			}
		}
	}
	target := l.view.Target
	l.checkReads(target.From, scalar.Set{}, target.Where)
	for _, output := range target.Columns {
		l.checkReads(target.From, scalar.Set{}, []ir.Expr{output.Expr})
	}
}

// expanded returns the columns that a feed's set-returning functions give.
func expanded(feed ir.Feed) scalar.Set {
	columns := scalar.Set{}
	for _, expand := range feed.Expands {
		for _, call := range expand.Calls {
			for _, column := range call.Columns {
				columns[column] = true
			}
		}
		columns[expand.Ordinality] = true
	}
	return columns
}

func (l *lowerer) checkReads(from ir.Node, given scalar.Set, exprs []ir.Expr) {
	keys, _ := from.Gives()
	for _, key := range keys {
		given[key] = true
	}
	for _, e := range exprs {
		if !l.refused && ir.Contains(e, scalar.IsBlindField) {
			l.refuse(l.span, "a field of an anonymous record cannot be read here", "select the fields as columns where the record is made")
		}
		if !given.HasAll(ir.Columns(e)) || !timeless(e) {
			l.bug(fmt.Sprintf("%s reads more than %s gives", ir.Printer{}.Expr(e), from.Label()))
		}
	}
}

func (l *lowerer) bug(message string) {
	if !l.refused {
		l.problems.Add(diag.Bug, l.span, message, "please report this view")
	}
	l.refused = true
}
