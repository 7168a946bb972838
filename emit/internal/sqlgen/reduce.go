package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// branch is a query whose rows each add something to a cell.
type branch struct {
	keys  []sql.Text
	terms []term // for _n, then for each partial
	from  sql.Text
	where []sql.Text
}

// term is what one row adds to one sum.
type term struct {
	factors []sql.Text // none for 1
	filter  sql.Text
	// nullable is set when a factor is computed by the view's expressions, and not just read from a cell.
	nullable bool
}

func product(factors ...sql.Text) term {
	return term{factors: slices.DeleteFunc(factors, func(f sql.Text) bool { return f == "" })}
}

func (t term) perRow() sql.Text {
	value := sql.Join(t.factors, " * ")
	if value == "" {
		value = "1"
	}
	if t.nullable {
		value = "coalesce(" + value + ", 0)"
	}
	if t.filter != "" {
		return "CASE WHEN " + t.filter + " THEN " + value + " ELSE 0 END"
	}
	return value
}

// total returns the aggregate of t in a type. It is NULL only where there is no row at all.
func (t term) total(kind sql.Text) sql.Text {
	filter := sql.If(t.filter != "", " FILTER (WHERE "+t.filter+")")
	sum := "sum(" + sql.Join(t.factors, " * ") + ")" + filter
	switch {
	case len(t.factors) == 0:
		return "count(*)" + filter + sql.If(kind != "bigint", "::"+kind)
	case t.filter == "" && !t.nullable:
		return sum + "::" + kind
	}
	return "coalesce(" + sum + ", 0)::" + kind
}

// copyOf returns the branch that gives the rows of a relation of shape s, times a sign.
func (s *shape) copyOf(from, alias, sign sql.Text) branch {
	b := branch{keys: s.of(alias, s.keyColumns()), from: from}
	for _, sum := range qualify(alias, s.sums()) {
		b.terms = append(b.terms, product(sign+sum))
	}
	return b
}

// union returns one branch that gives the rows of all.
func (s *shape) union(branches []branch) branch {
	if len(branches) == 1 {
		return branches[0]
	}
	names := append(sql.Map(s.keyColumns(), s.name), s.sums()...)
	queries := sql.Map(branches, func(b branch) sql.Text {
		items := append(slices.Clone(b.keys), sql.Map(b.terms, term.perRow)...)
		for i, item := range items {
			items[i] = sql.As(item, names[i])
		}
		return sql.Select{Items: items, From: b.from, Where: b.where}.Text()
	})
	return s.copyOf(sql.Block(sql.Join(queries, "\nUNION ALL\n"))+" AS d", "d", "")
}

// grouped adds up the branches' rows by key. Keys that are equal but not identical stay apart unless they are indexed.
func (s *shape) grouped(branches []branch) sql.Text {
	b := s.union(branches)
	query := sql.Select{From: b.from, Where: b.where}
	var spelled []sql.Text
	for i, key := range s.keys {
		value := b.keys[i]
		if !key.Indexed && !key.Result.EqualMeansIdentical() {
			spelled = append(spelled, value)
		}
		if key.Result.Sortable {
			query.GroupBy = append(query.GroupBy, sql.Int(i+1))
		} else {
			value = "trellis.any_of(" + value + ")"
		}
		query.Items = append(query.Items, sql.As(value, s.name(key.Column)))
	}
	if len(spelled) > 0 {
		query.GroupBy = append(query.GroupBy, rowText(spelled))
	}
	query.Items = append(query.Items, b.terms[0].total("bigint")+" AS _n")
	for i, partial := range s.partials {
		query.Items = append(query.Items, b.terms[i+1].total(typeName(partial.Result))+" AS "+s.name(partial))
	}
	return query.Text()
}

// netted selects items from the branches' cells, but for those that come to nothing.
func (s *shape) netted(items []sql.Text, branches []branch) sql.Text {
	return sql.Select{
		Items: items,
		From:  sql.Block(s.grouped(branches)) + " AS c",
		Where: []sql.Text{comparedToZero("<>", qualify("c", s.sums()))},
	}.Text()
}

// cells returns the query for the branches' cells.
func (s *shape) cells(branches ...branch) sql.Text {
	items := sql.Map(s.derivedColumns("c"), func(d derived) sql.Text { return d.value + " AS " + d.name })
	return s.netted(append([]sql.Text{"c.*"}, items...), branches)
}

// array returns the branches' cells as an array of a row type.
func (s *shape) array(rowType sql.Text, branches ...branch) sql.Text {
	items := sql.Map(s.derivedColumns("c"), func(d derived) sql.Text { return d.value })
	row := "ROW(" + sql.Commas(append([]sql.Text{"c.*"}, items...)) + ")::" + rowType
	return "ARRAY" + sql.Block(s.netted([]sql.Text{row}, branches))
}

// feedBranch returns what a feed gives when its node's rows come from a relation.
// Those of a source table itself have no count: each counts once.
func (g *generator) feedBranch(feed ir.Feed, relation sql.Text, counted bool) branch {
	alias := sql.Ident(feed.From.Label())
	in := g.scope().see(alias, g.shape(feed.From))
	b := branch{from: relation + " AS " + alias}
	for i, expand := range feed.Expands {
		b.from += "\n" + in.expand(expand, "_expanded"+sql.Int(i+1))
	}
	b.where, b.keys = in.conditions(feed.Where), sql.Map(feed.Keys, in.value)

	count := sql.If(counted, alias+"._n")
	b.terms = []term{product(count)}
	if feed.Uncounted {
		b.terms[0] = product("0")
	}
	_, fromSource := feed.From.(*ir.Source)
	for _, partial := range feed.Partials {
		weight := count
		if partial.Of != nil {
			weight = in.expr(partial.Of)
		}
		t := product(append([]sql.Text{weight}, in.factors(partial.Factors, weight != "", fromSource)...)...)
		t.nullable = len(partial.Factors) > 0
		t.filter = sql.Join(in.conditions(partial.Where), " AND ")
		b.terms = append(b.terms, t)
	}
	return b
}

// factors prints what a row's count is multiplied by, wide enough that the product cannot overflow.
func (s *scope) factors(factors []ir.Expr, weighted, smallWeight bool) []sql.Text {
	return sql.Map(factors, func(factor ir.Expr) sql.Text {
		switch {
		case factor.Type().Is("numeric"), len(factors) == 1 && !weighted:
			return s.atom(factor)
		case len(factors) == 1 && smallWeight && factor.Type().Is("int2", "int4"):
			return s.atom(factor) + "::bigint"
		}
		return s.atom(factor) + "::numeric"
	})
}

// expand returns the join to some set-returning functions, and brings their columns into sight.
func (s *scope) expand(expand ir.Expand, alias sql.Text) sql.Text {
	var columns []*ir.Column
	calls := sql.Map(expand.Calls, func(call ir.TableCall) sql.Text {
		columns = append(columns, call.Columns...)
		definitions := sql.Map(call.Columns, func(c *ir.Column) sql.Text { return sql.Ident(c.Name) + " " + columnType(c.Result) })
		return s.expr(call.Call) + sql.If(call.Defined, " AS ("+sql.Commas(definitions)+")")
	})
	if expand.Ordinality != nil {
		columns = append(columns, expand.Ordinality)
	}
	row := newShape(columns, nil)
	s.see(alias, row)
	functions := "ROWS FROM (" + sql.Commas(calls) + ")" + sql.If(expand.Ordinality != nil, " WITH ORDINALITY") +
		" AS " + alias + " (" + sql.Commas(sql.Map(columns, row.name)) + ")"
	switch {
	case !expand.Outer:
		return "CROSS JOIN " + functions
	case expand.On == nil:
		return "LEFT JOIN " + functions + " ON true"
	}
	return "LEFT JOIN " + functions + " ON " + s.expr(expand.On)
}
