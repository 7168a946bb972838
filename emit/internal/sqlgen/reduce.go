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

// flat returns the query for the branches' rows, one for one.
func (s *shape) flat(branches ...branch) sql.Text {
	names := append(sql.Map(s.keyColumns(), s.name), s.sums()...)
	return sql.Join(sql.Map(branches, func(b branch) sql.Text {
		items := append(slices.Clone(b.keys), sql.Map(b.terms, term.perRow)...)
		for i, item := range items {
			items[i] = sql.As(item, names[i])
		}
		return sql.Select{Items: items, From: b.from, Where: b.where}.Text()
	}), "\nUNION ALL\n")
}

// union returns one branch that gives the rows of all.
func (s *shape) union(branches []branch) branch {
	if len(branches) == 1 {
		return branches[0]
	}
	return s.copyOf(sql.Block(s.flat(branches...))+" AS d", "d", "")
}

// extreme returns the aggregate for the greatest or least value. Of equal values that are spelled differently it always picks the same.
func extreme(t ir.Type, value sql.Text, greatest bool) sql.Text {
	name, direction := sql.Text("min"), sql.Text("")
	if greatest {
		name, direction = "max", " DESC"
	}
	paired := func(spelling sql.Text) sql.Text {
		return "(" + name + "(ARRAY[" + value + ", " + spelling + "]) FILTER (WHERE " + value + " IS NOT NULL))[1]"
	}
	switch {
	case t.Is("numeric") && !t.EqualMeansIdentical():
		return paired("scale(" + value + ")")
	case t.Is("float4", "float8"):
		return paired("sign(atan2(" + value + ", -1))::" + typeName(t.Bare()))
	case t.Is("varchar", "cidr"):
		return name + "(" + value + ")::" + typeName(t.Bare())
	case t.EqualMeansIdentical() && !t.Is("bool", "uuid", "bytea", "char", "macaddr", "macaddr8"):
		return name + "(" + value + ")"
	}
	return "trellis.any_of(" + value + " ORDER BY " + value + direction + ", " + rowText([]sql.Text{value}) + ` COLLATE "C")`
}

// grouped adds up the branches' rows by key. Keys that are equal but not identical stay apart unless they are indexed.
func (s *shape) grouped(branches []branch) sql.Text { return s.grouping(branches).Text() }

func (s *shape) grouping(branches []branch) sql.Select {
	b := s.union(branches)
	query := sql.Select{From: b.from, Where: b.where}
	var spelled []sql.Text
	for i, key := range s.keys {
		value := b.keys[i]
		if greatest, isEnd := s.ends[key.Column]; isEnd {
			query.Items = append(query.Items, extreme(key.Result, value, greatest)+" AS "+s.name(key.Column))
			continue
		}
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
	return query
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

// each returns the query for the branches' cells, each as one value of a row type.
func (s *shape) each(rowType sql.Text, branches ...branch) sql.Text {
	items := sql.Map(s.derivedColumns("c"), func(d derived) sql.Text { return d.value })
	return s.netted([]sql.Text{"ROW(" + sql.Commas(append([]sql.Text{"c.*"}, items...)) + ")::" + rowType}, branches)
}

// array returns the branches' cells as an array of a row type.
func (s *shape) array(rowType sql.Text, branches ...branch) sql.Text {
	return "ARRAY" + sql.Block(s.each(rowType, branches...))
}

// withinBudget returns the rows r of a query, and has the page give way to a build once they are too many.
func withinBudget(item, query, alias sql.Text) sql.Text {
	return sql.Fill(`
SELECT {item} FROM (
  SELECT r.*, sum(pg_column_size(r.*)) OVER (ROWS UNBOUNDED PRECEDING) AS _bytes FROM (
    {query}
  ) AS {alias}
) AS r
WHERE trellis.affords(_batch, r._bytes, (SELECT trellis.budget(_batch)))`, sql.Args{"item": item, "query": query, "alias": alias})
}

// boundedArray returns the values of a query of one column as an array, where one change may fan out into any number.
func boundedArray(query sql.Text) sql.Text {
	return "ARRAY" + sql.Block(withinBudget("r._cell", query, "r (_cell)"))
}

// feedBranch returns what a feed gives when its node's rows come from a relation. Unless counted, each counts once.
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
