package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// step is the step of a recursion taken apart. Its members are what a row of the last round is joined to, in an
// order in which they can be evaluated, and its keys the row that results. It reads the former by the recursion's own columns.
type step struct {
	joinTree
	l  *lowerer
	of *plan.Recursive
}

func newMember(r plan.Rel, kind plan.JoinKind, on []ir.Expr) *member {
	return &member{rel: r, columns: rewrite.Made(r), kind: kind, on: on}
}

// stepOf takes a recursion's step apart. It refuses one that does not treat each row by itself, and returns nil.
func (l *lowerer) stepOf(r *plan.Recursive) *step {
	s := &step{l: l, of: r, joinTree: joinTree{demand: demand{keys: scalar.Exprs(plan.Columns(r.Step))}}}
	if obstacle, remedy := s.flatten(r.Step); obstacle != "" {
		l.refuse(r.Span, "recursive query "+ir.QuoteIdent(r.Name)+" cannot be maintained, as "+obstacle, remedy)
		return nil
	}
	slices.Reverse(s.members)
	s.gather()
	before := &plan.Previous{Columns: r.Columns}
	for _, m := range s.members {
		if m.isTable() {
			m.rel, s.where = spread(before, m.rel, s.where)
		} else if !m.isFunction() {
			m.rel, m.on = spread(before, m.rel, m.on)
		}
		m.columns = rewrite.Made(m.rel)
	}
	return s
}

func (m *member) isFunction() bool {
	_, expands := m.rel.(*plan.Function)
	return expands
}

// isTable reports whether m can be joined at any place.
func (m *member) isTable() bool { return m.isInner() && !m.isFunction() }

// flatten follows r down to where it reads the last round, and adds the members on the way, last first. It says what stops it.
func (s *step) flatten(r plan.Rel) (obstacle, remedy string) {
	const outside = "do that in the query that reads it"
	switch r := r.(type) {
	case *plan.Previous:
		own := scalar.Bindings{}
		for i, column := range r.Columns {
			own[column] = s.of.Columns[i]
		}
		s.replace(own.Apply)
		return "", ""
	case *plan.Filter:
		s.where = append(scalar.Conjuncts(r.Where), s.where...)
		return s.flatten(r.Input)
	case *plan.Project:
		s.replace(s.l.inline(r))
		return s.flatten(r.Input)
	case *plan.Join:
		return s.flattenJoin(reduceOuter(r, s.where))
	case *plan.Aggregate:
		if s.of.All || len(r.Calls) > 0 {
			return "it groups the rows of each level, or makes them DISTINCT", "use UNION in place of DISTINCT, or " + outside
		}
		// UNION drops the same rows.
		distinct := &plan.Project{Input: r.Input}
		for _, key := range r.Keys {
			distinct.Items = append(distinct.Items, key.Item)
		}
		return s.flatten(distinct)
	case *plan.Window:
		return "it applies a window function to the rows of each level", "apply it to the tables that are joined, or " + outside
	case *plan.Top:
		return "it picks among the rows of each level by LIMIT or DISTINCT ON", "pick for each row in a LATERAL subquery, or " + outside
	}
	return "it reads itself within a set operation or another recursive query", "put the UNION in a subquery of its own, and join that"
}

func (s *step) flattenJoin(j *plan.Join) (obstacle, remedy string) {
	own, other := j.Left, j.Right
	if j.Kind == plan.Inner && !rewrite.ReadsPrevious(own, s.of.ID) {
		own, other = other, own
	}
	switch {
	case j.Kind == plan.Full || rewrite.ReadsPrevious(other, s.of.ID):
		return "a subquery in it depends on the row before by more than equalities", "compare with the row before in a join, or only by = in the subquery's WHERE"
	case j.Kind == plan.Inner:
		s.where = append(scalar.Conjuncts(j.On), s.where...)
		s.split(other)
	default:
		s.members = append(s.members, newMember(other, j.Kind, scalar.Conjuncts(j.On)))
	}
	return s.flatten(own)
}

// split adds the members of an inner join one by one, since only the row before may tie them together.
func (s *step) split(r plan.Rel) {
	if j, joins := r.(*plan.Join); joins && j.Kind == plan.Inner {
		if _, expands := j.Right.(*plan.Function); !expands {
			s.where = append(scalar.Conjuncts(j.On), s.where...)
			s.split(j.Right)
			s.split(j.Left)
			return
		}
	}
	s.members = append(s.members, newMember(r, plan.Inner, nil))
}

func (s *step) replace(f func(ir.Expr) ir.Expr) {
	s.demand = s.mapped(f)
	for _, m := range s.members {
		if m.on = scalar.Map(m.on, f); m.isFunction() {
			m.rel = plan.Mapper{Expr: f}.Node(m.rel)
		}
	}
}

// gather joins beforehand the members that meet without the row before. Ordinary nodes then keep that join.
func (s *step) gather() {
	var tables, others []*member
	for _, m := range s.members {
		if !m.isTable() {
			reads := slices.DeleteFunc(ir.Columns(m.exprs()...), func(c *ir.Column) bool { return m.columns[c] })
			if at := slices.IndexFunc(tables, func(table *member) bool { return table.columns.HasAll(reads) }); at >= 0 {
				tables[at] = newMember(&plan.Join{Kind: m.kind, Left: tables[at].rel, Right: m.rel, On: scalar.And(m.on...)}, plan.Inner, nil)
			} else {
				others = append(others, m)
			}
			continue
		}
		for i, table := range slices.Backward(tables) {
			if s.ties(table, m) {
				m, tables = newMember(&plan.Join{Left: table.rel, Right: m.rel}, plan.Inner, nil), slices.Delete(tables, i, i+1)
			}
		}
		tables = append(tables, m)
	}
	s.members = slices.Concat(tables, others)
}

// exprs returns what a member's join evaluates.
func (m *member) exprs() []ir.Expr {
	exprs := slices.Clone(m.on)
	if function, expands := m.rel.(*plan.Function); expands {
		for _, table := range function.Calls {
			exprs = append(exprs, table.Call)
		}
	}
	return exprs
}

// ties reports whether a condition reads both of two members, and nothing else.
func (s *step) ties(a, b *member) bool {
	return slices.ContainsFunc(s.where, func(e ir.Expr) bool {
		return a.columns.ReadBy(e) && b.columns.ReadBy(e) &&
			!slices.ContainsFunc(ir.Columns(e), func(c *ir.Column) bool { return !a.columns[c] && !b.columns[c] })
	})
}
