package bind

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// recursion is the state of binding a query of WITH RECURSIVE, which may turn out not to read itself.
type recursion struct {
	table *pg.CommonTableExpr
	union *pg.SelectStmt // nil if the query is of another form
	id    int
	// seed is the query before UNION, once it is bound, and trail what is added to its rows.
	seed  *query
	trail *trail
	// ref is where the query reads itself, and carried the columns of the trail there.
	ref     *pg.RangeVar
	carried []field
}

func (s *scope) newRecursion(table *pg.CommonTableExpr) *recursion {
	s.recursions++
	r := &recursion{table: table, id: s.recursions}
	if stmt := table.Ctequery.GetSelectStmt(); stmt.GetOp() == pg.SetOperation_SETOP_UNION {
		r.union = stmt
	}
	return r
}

func (r *recursion) String() string { return "recursive query " + ir.QuoteIdent(r.table.Ctename) }

// recursionOf returns the recursion whose UNION stmt is, or nil.
func (s *scope) recursionOf(stmt *pg.SelectStmt) *recursion {
	for _, c := range s.ctes {
		if c.recursion != nil && c.recursion.union == stmt {
			return c.recursion
		}
	}
	return nil
}

const recursiveForm = "write it as a query that does not read it, UNION or UNION ALL, and a query that reads it once"

// previousItem binds a reference to a WITH query that is still being bound.
func (s *scope) previousItem(ref *pg.RangeVar, c *cte) item {
	r := c.recursion
	switch {
	case r == nil:
		s.invalid(ref, "WITH queries cannot read one another in a circle", "merge them into one recursive query")
	case r.union == nil:
		s.invalid(ref, r.String()+" is not a UNION", recursiveForm)
	case r.seed == nil:
		s.invalid(ref, r.String()+" can be read only after its last UNION", recursiveForm)
	case r.ref != nil && r.ref != ref:
		s.invalid(ref, r.String()+" cannot read itself more than once", recursiveForm)
	case barrier(r.union.Rarg, ref) != "":
		s.invalid(ref, r.String()+" cannot read itself within "+barrier(r.union.Rarg, ref), "")
	case !r.seed.open:
		return s.previous(ref, r)
	}
	return failedItem(ref.Relname, ref.Alias)
}

func (s *scope) previous(ref *pg.RangeVar, r *recursion) item {
	r.ref, s.level.recursion = ref, r
	r.trail = s.newTrail(r)
	q := &query{fields: s.copies(slices.Concat(r.seed.fields, r.trail.seed))}
	q.rel = &plan.Previous{ID: r.id, Columns: columnsOf(q.fields), Span: s.origin.span(ref)}
	q.fields = s.renamed(q.fields, r.names(), true, ref, "")
	it := s.queryItem(ref, q, ref.Relname, ref.Alias)
	e, own := it.top(), len(r.seed.fields)
	r.carried = e.fields[own:len(q.fields)]
	e.fields = slices.Concat(e.fields[:own], unstarred(r.carried[:r.trail.visible]))
	return it
}

// names returns the column names written after the query's own. It is reported elsewhere if there are too many.
func (r *recursion) names() []string {
	names := words(r.table.Aliascolnames)
	return names[:min(len(names), len(r.seed.fields))]
}

// copies returns new columns like fields.
func (s *scope) copies(fields []field) []field {
	copies := make([]field, len(fields))
	for i, f := range fields {
		copies[i] = s.newColumn(f.at, f.name, "", f.typ)
		s.clocked[copies[i].column()] = s.overClock(f.expr)
	}
	return copies
}

// barrier names the construct around ref in which a new row of a recursion could take a row away, or returns "".
func barrier(step *pg.SelectStmt, ref *pg.RangeVar) (name string) {
	bar := func(construct string, applies bool, part node) {
		if applies && name == "" {
			catalog.Walk(part.ProtoReflect(), func(inner node) {
				if inner == node(ref) {
					name = construct
				}
			})
		}
	}
	catalog.Walk(step.ProtoReflect(), func(part node) {
		switch part := part.(type) {
		case *pg.SubLink:
			bar("a subquery", true, part.Subselect)
		case *pg.JoinExpr:
			full := part.Jointype == pg.JoinType_JOIN_FULL
			bar("an outer join", full || part.Jointype == pg.JoinType_JOIN_RIGHT, part.Larg)
			bar("an outer join", full || part.Jointype == pg.JoinType_JOIN_LEFT, part.Rarg)
		case *pg.SelectStmt:
			bar("INTERSECT ALL", part.Op == pg.SetOperation_SETOP_INTERSECT && part.All, part)
			bar("EXCEPT ALL", part.Op == pg.SetOperation_SETOP_EXCEPT && part.All, part)
			bar("what EXCEPT takes away", part.Op == pg.SetOperation_SETOP_EXCEPT, part.Rarg)
		}
	})
	return name
}

// recursive joins the two queries of a recursion that does read itself. The seed alone gives it its types.
func (s *scope) recursive(r *recursion, step *query) *query {
	if stmt := r.union; len(stmt.SortClause) > 0 || stmt.LimitCount != nil || stmt.LimitOffset != nil {
		s.invalid(list(append(slices.Clone(stmt.SortClause), stmt.LimitCount, stmt.LimitOffset)...),
			r.String()+" cannot have ORDER BY, LIMIT or OFFSET", "move it to the query that reads it")
		return failedQuery()
	}
	own := len(r.seed.fields)
	if !s.sameWidth(r.union, own, len(step.fields)-step.carried) {
		return failedQuery()
	}
	values := valuesOf(step.fields)
	for i, l := range r.seed.fields {
		sides, t := s.unifyColumn(values[i].at, "UNION", []value{l.asWritten(), step.fields[i].asWritten()})
		if values[i] = sides[1]; t.Type != nil {
			s.checkRecursiveColumn(r, l, t)
		}
	}
	if anyBad(values) || step.carried != len(r.trail.seed) {
		return failedQuery()
	}
	q := &query{fields: s.copies(slices.Concat(r.seed.fields, r.trail.seed))}
	for i, v := range values {
		s.clocked[q.fields[i].column()] = s.clocked[q.fields[i].column()] || s.overClock(v.expr)
	}
	seed := &query{rel: r.seed.rel, fields: slices.Concat(r.seed.fields, r.trail.seed)}
	q.rel = &plan.Recursive{
		ID: r.id, Name: r.table.Ctename, All: r.union.All, Columns: columnsOf(q.fields), Span: s.origin.span(r.ref),
		Seed: s.computed(seed, valuesOf(seed.fields)), Step: s.advance(r, step, values),
	}
	if r.trail.ordered {
		q.order = []ir.Order{{Expr: q.fields[len(q.fields)-1].expr}}
	}
	q.fields, q.added = q.fields[:own+r.trail.visible], r.trail.visible
	return q
}

func (s *scope) checkRecursiveColumn(r *recursion, seed field, overall typ) {
	column := "column " + ir.QuoteIdent(seed.name) + " of " + r.String()
	collation := func(t typ) ir.Name { return cmp.Or(t.collation, catalog.DefaultCollation()).QualifiedName() }
	switch {
	case overall.Type != seed.typ.Type || !overall.modifier.Equal(seed.typ.modifier):
		s.invalid(seed.at, fmt.Sprintf("%s has type %s before UNION, but %s overall", column, s.irType(seed.typ), s.irType(overall)),
			"cast it to "+s.irType(overall).String()+" before UNION")
	case overall.strength == conflicting || collation(overall) != collation(seed.typ):
		s.invalid(seed.at, column+" has another collation before UNION than overall", "give it that collation with COLLATE")
	case !r.union.All && !seed.expr.Type().Hashable:
		s.invalid(seed.at, column+" has type "+overall.String()+", which cannot be hashed as UNION needs here", "use UNION ALL, or cast it to text")
	}
}
