package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// A lookup gives cells as a table of them would have them: before the batch at hand is applied.
// So a node computes its deltas the same way whether its sides are stored or not.

// sourceOf returns the source that a lookup reads itself, or nil.
func sourceOf(lookup *ir.Lookup) *ir.Source {
	if side, isSide := lookup.Of.(*ir.Side); isSide && side.LookedUp {
		return side.Source()
	}
	return nil
}

// readSources returns the sources that pages read.
func (g *generator) readSources() []*ir.Source {
	return slices.DeleteFunc(slices.Clone(g.view.Sources), func(source *ir.Source) bool {
		return !slices.ContainsFunc(g.view.Lookups, func(lookup *ir.Lookup) bool { return sourceOf(lookup) == source })
	})
}

func (g *generator) lookupFunctions() sql.Text {
	return sql.Paragraphs(append(sql.Map(g.readSources(), g.unappliedFunction), sql.Map(g.view.Lookups, g.lookupFunction)...)...)
}

// plainCollation follows an argument that has a collation of its own, as a name does. PL/pgSQL would give
// that to all its parameters, and a comparison with a column of another would then miss the index, or fail.
const plainCollation = ` COLLATE pg_catalog."default"`

// find returns the call of a lookup for the keys of some rows. value gives a key's value in such a row.
func (g *generator) find(lookup *ir.Lookup, from sql.Text, value func(*ir.Column) sql.Text, more ...sql.Text) sql.Text {
	keys := sql.Map(lookup.By, func(key ir.LookupKey) sql.Text {
		return "array_agg(" + value(key.Column) + ")" + sql.If(key.Result.Collation != ir.Name{} || key.Result.Is("name"), plainCollation)
	})
	if len(keys) == 0 {
		return "(SELECT " + g.call(lookup, more...) + " WHERE EXISTS (SELECT FROM " + from + "))"
	}
	return sql.Block(sql.Select{Items: []sql.Text{g.call(lookup, append(keys, more...)...)}, From: from}.Text())
}

func (g *generator) call(lookup *ir.Lookup, args ...sql.Text) sql.Text {
	return g.object("find", lookup.Label()) + "(" + sql.Commas(append([]sql.Text{"_batch"}, args...)) + ")"
}

// bounds returns the arguments of a lookup between two values of a type. An integer's are rounded outwards, and open beyond its range.
func bounds(lookup *ir.Lookup, of ir.Type, low, high sql.Text) []sql.Text {
	if lookup.By[0].Sought.String() == of.Bare().String() {
		return []sql.Text{low, high}
	}
	return []sql.Text{"trellis.whole_bound(floor(" + low + ")::numeric)", "trellis.whole_bound(ceil(" + high + ")::numeric)"}
}

// finder writes the function of one lookup. Its body sees the distinct keys that were given as the relation k.
type finder struct {
	*generator
	*ir.Lookup
	keys   []*ir.Column
	params []sql.Text
}

func (g *generator) lookupFunction(lookup *ir.Lookup) sql.Text {
	f, s := finder{generator: g, Lookup: lookup}, g.shape(lookup.Of)
	function := sql.Function{
		Name: g.object("find", lookup.Label()), Params: []sql.Text{batchParam}, Returns: g.rows(lookup.Of) + "[]", Options: " STABLE",
		Declare: []sql.Text{"_found " + g.rows(lookup.Of) + "[]"},
	}
	taken := naming.NewSet(40)
	for _, key := range lookup.By {
		f.keys = append(f.keys, key.Column)
		if lookup.Match == ir.MatchBetween {
			f.params = []sql.Text{"_low", "_high"}
			function.Params = append(function.Params, "_low "+typeName(key.Sought), "_high "+typeName(key.Sought))
			// Only a plan that knows which bounds are open can use an index.
			function.Options += " SET plan_cache_mode = force_custom_plan"
			continue
		}
		f.params = append(f.params, sql.Ident("_"+taken.Take(naming.Slug(s.names[key.Column], "key"))+"_keys"))
		function.Params = append(function.Params, f.params[len(f.params)-1]+" "+typeName(key.Sought)+"[]")
	}
	if lookup.Prefix {
		function.Params = append(function.Params, "_wanted bigint")
	}
	if lookup.Index != nil {
		function.Options += " SET enable_seqscan = off"
	}
	declare, body := f.body()
	function.Comment, function.Declare = f.comment(), append(function.Declare, declare...)
	if lookup.Match != ir.MatchBetween && len(f.params) > 0 {
		body = sql.Lines(when(f.params[0]+" IS NULL", "RETURN '{}';"), body)
	}
	function.Body = sql.Lines(body, "PERFORM trellis.mind_fan_out(cardinality(_found));", "RETURN _found;")
	return function.Text()
}

func (f finder) comment() sql.Text {
	names := sql.Commas(sql.Map(f.keys, f.shape(f.Of).name))
	text := "The rows of " + sql.Ident(f.Of.Label()) + " before the batch" + sql.If(f.Match == ir.MatchBetween, ", with "+names+" between two bounds") +
		sql.If(f.Match != ir.MatchBetween && names != "", ", for some values of "+names) + "."
	if source := sourceOf(f.Lookup); source != nil {
		text += " They are what " + sql.Name(source.Table) + " holds now, less the changes that are not applied yet."
	}
	return text + sql.If(f.Prefix, " It reads just enough of each key that the first _wanted rows are among them, before the batch and after.")
}

func (f finder) body() (declare []sql.Text, body sql.Text) {
	if sourceOf(f.Lookup) != nil {
		return nil, "_found := " + f.inSource() + ";"
	}
	s, rows := f.shape(f.Of), f.rows(f.Of)
	step := func(i int) relation { return relation{text: unnest(f.call(f.Steps[i], f.params...))} }
	switch n := f.Of.(type) {
	case *ir.Constant:
		return nil, "_found := ARRAY(SELECT c.*::" + rows + " FROM " + rows + " AS c WHERE " + f.matches(s.of("c", f.keys)) + ");"
	case *ir.Side:
		if !n.LookedUp {
			return nil, "_found := " + boundedArray(f.inTable(n)) + ";"
		}
		var branches []branch
		for i, feed := range n.Feeds {
			branches = append(branches, f.feedBranch(feed, step(i).text, true))
		}
		return nil, "_found := " + f.collect(n, branches...) + ";"
	case *ir.Product:
		return f.joiner(n).through(f.Steps[0].Of.(*ir.Side), f.call(f.Steps[0], f.params...))
	case *ir.Timed:
		declare = []sql.Text{"_was constant timestamptz := " + f.storedClock()}
	}
	if len(f.Steps) == 0 {
		return f.inPartitions()
	}
	return declare, "_found := " + s.array(rows, f.definition(f.Of, func(*ir.Side) relation { return step(0) }, "_was")...) + ";"
}

// given is the relation k.
func (f finder) given() sql.Text {
	if len(f.keys) == 0 || f.Match == ir.MatchBetween {
		return "(SELECT) AS k"
	}
	return "(SELECT DISTINCT * FROM " + unnest(sql.Commas(f.params)) + ") AS k " + sql.Parens(sql.Map(f.keys, f.shape(f.Of).name))
}

func within(value sql.Text) []sql.Text {
	return []sql.Text{"(_low IS NULL OR " + value + " >= _low)", "(_high IS NULL OR " + value + " <= _high)"}
}

// matches returns the condition that a row with these values is sought. It serves where there is no index.
func (f finder) matches(values []sql.Text) sql.Text {
	if f.Match == ir.MatchBetween {
		return sql.And(within(values[0]))
	}
	if len(f.By) == 0 {
		return "true"
	}
	return "EXISTS (SELECT FROM " + f.given() + " WHERE " + f.isKey(values) + ")"
}

// isKey returns the condition that some values are the key k.
func (f finder) isKey(values []sql.Text) sql.Text {
	var same []sql.Text
	for i, key := range f.By {
		value, wanted := values[i], "k."+f.shape(f.Of).name(key.Column)
		if f.Match == ir.MatchEqual {
			same = append(same, value+" = "+wanted)
		} else {
			same = append(same, sameGroup(key.Sought, "("+value+")::"+typeName(key.Sought), wanted))
		}
	}
	return allOf(same)
}

// arrivals returns the join that gives each key k the number of its rows that are not applied yet, as _arrived._n.
func (f finder) arrivals(alias sql.Text, values []sql.Text) sql.Text {
	query := sql.Select{From: "_unapplied AS " + alias, Where: []sql.Text{"_n > 0"}}
	names := sql.Map(f.keys, f.shape(f.Of).name)
	for i, name := range names {
		query.Items, query.GroupBy = append(query.Items, sql.As(values[i], name)), append(query.GroupBy, sql.Int(i+1))
	}
	query.Items = append(query.Items, "sum(_n) AS _n")
	return "LEFT JOIN " + sql.Block(query.Text()) + " AS _arrived ON " + f.isKey(qualify("_arrived", names))
}

func (f finder) inTable(side *ir.Side) sql.Text {
	s := f.shape(side)
	query := sql.Select{Items: []sql.Text{"c.*::" + f.rows(side)}, From: f.rows(side) + " AS c"}
	switch {
	case f.Match == ir.MatchBetween:
		query.Where = within("c." + s.name(f.keys[0]))
	case len(f.keys) > 0:
		query.Items = []sql.Text{"ROW(c.*)::" + f.rows(side)}
		query.From = f.given() + "\nCROSS JOIN LATERAL " + f.cellSearch(side, f.keys, s.of("k", f.keys), f.Match == ir.MatchAlike).text() + " AS c"
	}
	return query.Text()
}

// inPartitions evaluates the partitions that have the given keys.
func (f finder) inPartitions() (declare []sql.Text, body sql.Text) {
	s, first := f.shape(f.Of), f.shape(ir.Sides(f.Of)[0])
	items, where := []sql.Text{"0 AS _gone"}, []sql.Text(nil)
	for _, key := range f.keys {
		items = append(items, sql.As("k."+s.name(key), first.name(key)))
		where = append(where, sql.If(f.Match == ir.MatchEqual, "k."+s.name(key)+" IS NOT NULL"))
	}
	given := sql.Block(sql.Select{Items: items, From: f.given(), Where: where}.Text()) + " AS p"
	declare, body = f.fetchPartitions(f.Of, given, false)
	return declare, sql.Lines(body, "_found := "+s.array(f.rows(f.Of), f.evaluated(f.Of, before, ""))+";")
}

// unappliedFunction returns the function by which lookups tell a source's past from its present.
func (g *generator) unappliedFunction(source *ir.Source) sql.Text {
	s := g.shape(source)
	return sql.Function{
		Comment: "The changes that " + sql.Name(source.Table) + " shows and the view does not: those that are pending or held, " +
			"and while bad rows are sought those that are staged.",
		Name: g.object(source.Label(), "unapplied"), Params: []sql.Text{batchParam}, Returns: "SETOF " + g.object(source.Label(), "staged"),
		Options: " STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off",
		Body: sql.Fill(`
RETURN QUERY
SELECT NULL::bigint, {columns} FROM {pending}
UNION ALL SELECT NULL, {columns} FROM {held};
IF _batch.kind = 'staged' THEN
  RETURN QUERY SELECT * FROM {staged} WHERE (_id < _batch.first_id) IS NOT TRUE;
END IF;`, sql.Args{
			"columns": sql.Commas(append([]sql.Text{"_n"}, sql.Map(s.keyColumns(), s.name)...)),
			"pending": g.object(source.Label(), "pending"), "held": g.object(source.Label(), "held"), "staged": g.object(source.Label(), "staged"),
		}),
	}.Text()
}

// inSource computes cells from the rows of the source that have the keys, less the unapplied changes to those.
func (f finder) inSource() sql.Text {
	side := f.Of.(*ir.Side)
	source, feed := side.Source(), side.Feeds[0]
	alias, all, needed := sql.Ident(source.Label()), f.shape(source), ir.Columns(feed.Exprs()...)
	searched := alias
	if alias == "k" {
		searched = "source" // k is the keys
	}
	in := f.scope().see(searched, all)
	read := &shape{names: all.names, keys: slices.DeleteFunc(slices.Clone(all.keys), func(key ir.Key) bool { return !slices.Contains(needed, key.Column) })}
	keyOf := func(column *ir.Column) ir.Expr {
		return feed.Keys[slices.IndexFunc(side.Keys, func(key ir.Key) bool { return key.Column == column })]
	}
	// Both sides of a comparison keep their own types, so that the index on the column serves it.
	values := sql.Map(f.keys, func(key *ir.Column) sql.Text {
		if plain := ir.Plain(keyOf(key)); plain != nil {
			return in.value(plain)
		}
		return "(" + in.value(keyOf(key)) + ")"
	})

	present := search{Select: sql.Select{From: f.object(source.Label(), "source") + " AS " + searched}, nulls: f.Match == ir.MatchAlike}
	for _, column := range read.keyColumns() {
		present.Items = append(present.Items, sql.As(in.value(column), all.name(column)))
	}
	present.Items = append(present.Items, "1 AS _n")
	f.seek(&present, values, keyOf)
	present.Where = append(present.Where, in.conditions(f.Where)...)
	given := f.given()
	if f.Prefix {
		given = sql.Lines(given, f.arrivals(searched, values))
		present.OrderBy = sql.Map(f.First, func(order ir.Order) sql.Text {
			return in.atom(keyOf(order.Expr.(*ir.Column))) + sql.Text(order.Direction())
		})
		present.Limit = firstRows("_wanted + coalesce(_arrived._n, 0)", f.WithTies)
	}
	unapplied := sql.Select{
		Items: append(all.of(searched, read.keyColumns()), searched+"._n"), From: f.object(source.Label(), "unapplied") + "(_batch) AS " + searched,
		Where: append([]sql.Text{f.matches(values)}, in.conditions(f.Where)...),
	}
	rows := withinBudget("*", sql.Fill(`
WITH _unapplied AS {unapplied}
SELECT r.* FROM {given}
CROSS JOIN LATERAL {present} AS r
UNION ALL SELECT {negated} FROM _unapplied`, sql.Args{
		"unapplied": sql.Block(unapplied.Text()), "given": given, "present": present.text(),
		"negated": sql.Commas(append(sql.Map(read.keyColumns(), all.name), "-_n")),
	}), "r")

	rest := feed
	rest.Where = slices.DeleteFunc(slices.Clone(feed.Where), func(e ir.Expr) bool { return slices.Contains(f.Where, e) })
	if !feed.Fallible && !f.Prefix {
		return f.collect(side, f.feedBranch(rest, sql.Block(rows), true))
	}
	// A row that is taken away again must not be evaluated, as it may be a bad one.
	netted := f.feedBranch(rest, sql.Block(read.grouped([]branch{read.copyOf(sql.Block(rows)+" AS r", "r", "")})), true)
	netted.where = append([]sql.Text{alias + "._n > 0"}, afterNetting(alias+"._n > 0", netted.where)...)
	return f.collect(side, netted)
}

// seek gives the search of a source its keys: first those of the index, in its order.
func (f finder) seek(present *search, values []sql.Text, keyOf func(*ir.Column) ir.Expr) {
	if f.Match == ir.MatchBetween {
		present.Where = within(values[0])
		return
	}
	indexed := make([]*sought, len(f.Index))
	for i, key := range f.keys {
		wanted, at := sought{key.Result, values[i], "k." + f.shape(f.Of).name(key)}, -1
		if plain := ir.Plain(keyOf(key)); plain != nil {
			at = slices.Index(f.Index, plain.Name)
		}
		switch {
		case at >= 0 && indexed[at] == nil:
			indexed[at] = &wanted
		case present.nulls:
			present.Where = append(present.Where, wanted.alike())
		default:
			present.Where = append(present.Where, wanted.equal())
		}
	}
	for _, key := range indexed {
		if key != nil {
			present.keys = append(present.keys, *key)
		}
	}
}

func firstRows(count sql.Text, withTies bool) sql.Text {
	if withTies {
		return "FETCH FIRST (" + count + ") ROWS WITH TIES"
	}
	return "LIMIT " + count
}
