package bind

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// trail is the columns that say how a recursion came to a row. They follow its own, in this order, where it has them:
// the sequence of SEARCH, the mark and the path of CYCLE, and the depth, which no query can name.
type trail struct {
	seed    []field // their values over the columns of the seed
	visible int
	// ordered is set where the last is the depth, and the rows come in its order.
	ordered bool

	searchBy, cycleBy []int // indexes into the recursion's own columns
	looped            value // the mark of a row that closes a cycle
}

func (s *scope) newTrail(r *recursion) *trail {
	t, search, cycle := &trail{}, r.table.SearchClause, r.table.CycleClause
	if !passesRowsOn(r.union.Rarg, r.ref) {
		if search != nil || cycle != nil {
			s.unsupported(r.ref, "SEARCH and CYCLE need a plain SELECT after UNION, with "+r.String()+" in its own FROM, and no DISTINCT or GROUP BY",
				"keep the path in an array column instead")
			r.seed.open = true
		}
		return t
	}
	seed, zero := valuesOf(r.seed.fields), s.constant(r.ref, builtin("int8"), "0")
	add := func(name string, v value) { t.seed = append(t.seed, field{name: name, value: v}) }
	if search != nil {
		t.searchBy = s.trailColumns(r, "SEARCH", search.SearchColList)
		if by := picked(seed, t.searchBy); search.SearchBreadthFirst {
			add(search.SearchSeqColumn, s.record(search, append([]value{zero}, by...)))
		} else {
			add(search.SearchSeqColumn, s.path(search, by))
		}
	}
	if cycle != nil {
		t.cycleBy = s.trailColumns(r, "CYCLE", cycle.CycleColList)
		marks, _ := s.unifyColumn(cycle, "CYCLE", s.exprs([]*pg.Node{cycle.CycleMarkValue, cycle.CycleMarkDefault}))
		t.looped = marks[0]
		add(cycle.CycleMarkColumn, marks[1])
		add(cycle.CyclePathColumn, s.path(cycle, picked(seed, t.cycleBy)))
	}
	t.visible, t.ordered = len(t.seed), r.union.All
	names := namesOf(s.renamed(r.seed.fields, r.names(), true, nil, ""))
	for _, f := range t.seed {
		if slices.Contains(names, f.name) {
			s.invalid(f.at, r.String()+" already has a column named "+ir.QuoteIdent(f.name), "")
		}
		names = append(names, f.name)
	}
	// Under UNION a depth would tell equal rows apart, unless they hold it already.
	if t.ordered || search.GetSearchBreadthFirst() {
		add("depth", zero)
	}
	return t
}

// passesRowsOn reports whether each row of step comes from one row of ref.
func passesRowsOn(step *pg.SelectStmt, ref *pg.RangeVar) bool {
	var holds func(*pg.Node) bool
	holds = func(n *pg.Node) bool {
		if join := n.GetJoinExpr(); join != nil {
			return holds(join.Larg) || holds(join.Rarg)
		}
		return n.GetRangeVar() == ref
	}
	return len(step.DistinctClause)+len(step.GroupClause) == 0 && step.HavingClause == nil && slices.ContainsFunc(step.FromClause, holds)
}

func (s *scope) trailColumns(r *recursion, keyword string, nodes []*pg.Node) []int {
	names := namesOf(s.renamed(r.seed.fields, r.names(), true, nil, ""))
	var indexes []int
	for _, name := range words(nodes) {
		switch i := slices.Index(names, name); {
		case i < 0:
			s.invalid(r.table, fmt.Sprintf("column %s of %s is not in %s", ir.QuoteIdent(name), keyword, r), suggest(name, names))
		case slices.Contains(indexes, i):
			s.invalid(r.table, fmt.Sprintf("%s lists column %s more than once", keyword, ir.QuoteIdent(name)), "")
		default:
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func picked(values []value, indexes []int) []value {
	var some []value
	for _, i := range indexes {
		some = append(some, values[i])
	}
	return some
}

// path returns an array of one row.
func (s *scope) path(at node, values []value) value {
	row := s.record(at, values)
	return s.form(at, ir.Array, s.arrayType(at, row.typ), row)
}

// advance returns the step's rows with their own trail. Those of values that follow the recursion's own columns are the trail of the row before.
func (s *scope) advance(r *recursion, step *query, values []value) plan.Rel {
	t, at, own := r.trail, r.table, len(r.seed.fields)
	if len(t.seed) == 0 {
		return s.converted(step, values)
	}
	operator := func(name string, l, r value) value { return s.operator(at, ir.Builtin(name), l, r) }
	before, after := values[own:], slices.Clone(values[:own])
	var depth []value
	if len(t.seed) > t.visible {
		depth = []value{operator("+", before[t.visible], s.constant(at, builtin("int8"), "1"))}
	}
	if search := at.SearchClause; search.GetSearchBreadthFirst() {
		after = append(after, s.record(at, slices.Concat(depth, picked(values, t.searchBy))))
	} else if search != nil {
		after = append(after, operator("||", before[0], s.path(at, picked(values, t.searchBy))))
	}
	if at.CycleClause != nil {
		mark, path, here := before[t.visible-2], before[t.visible-1], s.path(at, picked(values, t.cycleBy))
		open := t.seed[t.visible-2].value
		marked := value{expr: &ir.Case{Operands: s.operands(open.typ, operator("@>", path, here), t.looped, open)}, typ: open.typ, at: at}
		after = append(after, marked, operator("||", path, here))
		step = &query{rel: &plan.Filter{Input: step.rel, Where: operator("<>", mark, t.looped).expr}, fields: step.fields}
	}
	return s.computed(step, append(after, depth...))
}

// unstarred returns fields that * leaves out.
func unstarred(fields []field) []field {
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].unstarred = true
	}
	return fields
}
