package bind

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// item is a bound FROM item or list.
type item struct {
	rel plan.Rel
	// entries ends with the one that stands for the whole item.
	entries []*entry
	// order is that of the rows, if they come from an ordered subquery or a function.
	order  []ir.Order
	isCall bool
}

// joinedOrder returns the order of a join's rows. Only joining a function keeps any.
func joinedOrder(left, right item) []ir.Order {
	if !right.isCall {
		return nil
	}
	return slices.Concat(left.order, right.order)
}

func (it item) top() *entry { return it.entries[len(it.entries)-1] }

// failedItem stands for a FROM item whose problem has been reported.
func failedItem(name string, alias *pg.Alias) item {
	return item{rel: plan.OneRow(), entries: []*entry{{alias: cmp.Or(alias.GetAliasname(), name), open: true}}}
}

func (s *scope) from(nodes []*pg.Node) item {
	all := item{rel: plan.OneRow()}
	for i, n := range nodes {
		next := s.seeing(all.entries).fromItem(n)
		if s.stopped {
			return next
		}
		if i == 0 {
			all = next
			continue
		}
		s.checkAliases(n, all.entries, next.entries)
		all = item{
			rel:     &plan.Join{Left: all.rel, Right: next.rel, Span: s.origin.span(n)},
			entries: slices.Concat(all.entries, next.entries),
			order:   joinedOrder(all, next),
		}
	}
	return all
}

// fromItem binds one item. The entries of s are those that LATERAL would see.
func (s *scope) fromItem(n *pg.Node) item {
	if n.GetJoinExpr() == nil && !s.countPart(n, &s.items) {
		return failedItem("", nil)
	}
	var it item
	switch from := n.Node.(type) {
	case *pg.Node_RangeVar:
		it = s.namedItem(from.RangeVar)
	case *pg.Node_JoinExpr:
		// The columns of a join have their owners among its inputs.
		it = s.join(from.JoinExpr)
		s.level.entries = append(s.level.entries, it.top())
		return it
	case *pg.Node_RangeSubselect:
		it = s.subqueryItem(from.RangeSubselect)
	case *pg.Node_RangeFunction:
		it = s.functionItem(from.RangeFunction)
	case *pg.Node_RangeTableSample:
		s.refuse(n, "TABLESAMPLE picks rows by chance and by where they are stored", "filter on a hash of the key instead")
		return s.fromItem(from.RangeTableSample.Relation)
	case *pg.Node_RangeTableFunc:
		s.unsupported(n, "XMLTABLE is not supported", "use unnest(xpath(…)), or wrap it in an IMMUTABLE function")
		it = failedItem("xmltable", from.RangeTableFunc.Alias)
	default:
		s.unrecognised(n)
		it = failedItem("", nil)
	}
	s.level.add(it.top())
	return it
}

func (s *scope) checkAliases(at node, left, right []*entry) {
	for _, a := range left {
		for _, b := range right {
			distinctTables := a.relation != nil && b.relation != nil && a.relation != b.relation && !a.aliased && !b.aliased
			if a.alias != "" && a.alias == b.alias && !distinctTables {
				s.invalid(at, "table name "+ir.QuoteIdent(a.alias)+" is given more than once", "give one of them an alias")
			}
		}
	}
}

func (s *scope) subqueryItem(sub *pg.RangeSubselect) item {
	outer := s
	if !sub.Lateral {
		outer = s.seeing(nil)
	}
	return s.queryItem(sub, outer.query(sub.Subquery.GetSelectStmt(), asSource), "", sub.Alias)
}

// queryItem makes a FROM item of one use of a query, under columns of its own.
func (s *scope) queryItem(at node, q *query, name string, alias *pg.Alias) item {
	e := &entry{alias: cmp.Or(alias.GetAliasname(), name), aliased: alias != nil, open: q.open}
	project := &plan.Project{Input: q.rel}
	own := map[ir.Expr]ir.Expr{}
	for _, f := range s.renamed(q.fields, words(alias.GetColnames()), q.open, at, ir.QuoteIdent(e.alias)) {
		out, computed := s.project(f, e.alias)
		out.literal, out.collated, own[f.expr] = nil, false, out.expr
		e.fields, project.Items = append(e.fields, out), append(project.Items, computed)
	}
	order := slices.Clone(q.order)
	for i, key := range order {
		if own[key.Expr] == nil {
			column := &ir.Column{Name: "sort_key", Of: e.alias, Result: key.Expr.Type()}
			own[key.Expr], project.Items = column, append(project.Items, plan.Item{Column: column, Expr: key.Expr})
		}
		order[i].Expr = own[key.Expr]
	}
	return item{rel: project, entries: []*entry{e}, order: order}
}
