package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// operand is one side of a product.
type operand struct {
	*ir.Side
	shape *shape
	alias sql.Text
	// absent stands in for this side beside an unmatched cell of the other; nil if such cells are dropped.
	absent ir.Unmatched
	// counted is set when it matters to a cell of the other side whether it has any match in this one.
	counted bool
	// counter is the column of J that counts this side's rows, if one does.
	counter sql.Text
	witness *ir.Lookup
}

// joiner writes the SQL of one product.
type joiner struct {
	*generator
	*ir.Product
	a, b operand
}

func (g *generator) joiner(p *ir.Product) joiner {
	return joiner{generator: g, Product: p,
		a: operand{p.A, g.shape(p.A), "a", p.NoA, p.NoA != nil, sql.If(p.NoA != nil, "_owners"), p.WitnessA},
		b: operand{p.B, g.shape(p.B), "b", p.NoB, p.NoB != nil || p.Semi || p.Anti, "_matches", p.WitnessB},
	}
}

func (j joiner) objects() sql.Text {
	rows := j.all(j.applied(j.A), j.applied(j.B))
	if j.view.Concurrent {
		rows = j.byCounts()
	}
	about := "P ⊗ M: each side's partials scaled by the other side's count." +
		sql.If(j.NoB != nil, " An unmatched cell meets U, the cell that a row of NULLs would make.")
	if j.filters() {
		about = "The cells of P that have " + sql.If(j.Semi, "a") + sql.If(j.Anti, "no") + " match in M."
	}
	return sql.Paragraphs(j.matchObjects(), createView(about, j.rows(j.Product), j.shape(j.Product).cells(rows...)), j.moveFunction())
}

// filters reports whether the product only keeps or drops the cells of A.
func (j joiner) filters() bool { return j.Semi || j.Anti }

func (j joiner) joinKey(o operand) []*ir.Column { return o.shape.keyColumns()[:j.On] }

// keyNames returns the names that the join key has by itself, which are those of side a's.
func (j joiner) keyNames() []sql.Text { return sql.Map(j.joinKey(j.a), j.a.shape.name) }

func (j joiner) keyOf(o operand) []sql.Text { return o.shape.of(o.alias, j.joinKey(o)) }

func (j joiner) sameKey(left, right []sql.Text) []sql.Text {
	var conditions []sql.Text
	for i, key := range j.joinKey(j.a) {
		conditions = append(conditions, equal(key.Result, left[i], right[i]))
	}
	return conditions
}

// searchKey is sameKey where one of the two is a table, to be searched by its index.
func (j joiner) searchKey(left, right []sql.Text) []sql.Text {
	conditions := j.sameKey(left, right)
	for i, key := range j.joinKey(j.a) {
		conditions = append(conditions, sameHead(key.Result, left[i], right[i]))
	}
	return conditions
}

// on returns the condition for a pair of cells of these relations.
func (j joiner) on(relations ...relation) sql.Text {
	same := j.sameKey
	if slices.ContainsFunc(relations, func(r relation) bool { return r.searched }) {
		same = j.searchKey
	}
	in := j.scope().see("a", j.a.shape).see("b", j.b.shape)
	return sql.And(append(same(j.keyOf(j.a), j.keyOf(j.b)), in.conditions(j.Residual)...))
}

func (j joiner) table(o operand) relation { return relation{text: j.rows(o.Side), searched: true} }

// member is how one side stands in a pair.
type member struct {
	relation
	// missing is set when U stands in its place, and optional when it does so where an outer join found nothing.
	missing, optional bool
}

// pairs returns the product's columns for a pair of cells of x and y, times weight.
func (j joiner) pairs(x, y operand, ofX, ofY member, weight sql.Text) branch {
	in := j.scope()
	value := func(o operand, m member, column *ir.Column, otherwise sql.Text) sql.Text {
		own := o.alias + "._n"
		if column != nil {
			own = o.alias + "." + o.shape.name(column)
		}
		if constant := o.absent[column]; constant != nil && (m.missing || m.optional) {
			otherwise = "(" + j.scope().value(constant) + ")"
		}
		switch {
		case column == nil && (m.missing || m.ones):
			return ""
		case m.missing:
			return otherwise
		case m.optional && (o.absent[column] != nil || slices.Contains(o.Partials, column) || column == nil):
			return "(CASE WHEN " + absent(j.joinKey(o)[0].Result, j.keyOf(o)[0]) + " THEN " + otherwise + " ELSE " + own + " END)"
		}
		return own
	}
	members := map[*ir.Side]member{x.Side: ofX, y.Side: ofY}
	for _, o := range []operand{x, y} {
		for _, key := range o.shape.keyColumns() {
			in.columns[key] = value(o, members[o.Side], key, "(NULL::"+columnType(key.Result.Bare())+")")
		}
	}
	b := branch{keys: append(sql.Map(j.Keys, func(key *ir.Column) sql.Text { return in.columns[key] }),
		sql.Map(j.Computed, func(item ir.Item) sql.Text { return in.value(item.Expr) })...)}
	for _, pair := range append([]ir.Pair{{}}, j.Partials...) {
		factor := func(o operand, column *ir.Column) sql.Text {
			return value(o, members[o.Side], column, sql.If(column == nil, "1")+sql.If(column != nil, "0"))
		}
		t := product(factor(j.a, pair.A), factor(j.b, pair.B), weight)
		if pair.Column != nil && pair.Result.Is("numeric") && len(t.factors) > 1 && (ofX.flat || ofY.flat) {
			t.factors[0] += "::numeric"
		}
		padded := func(o operand, column *ir.Column) bool {
			return (members[o.Side].missing || members[o.Side].optional) && o.absent[column] != nil
		}
		if t.nullable = padded(j.a, pair.A) || padded(j.b, pair.B); slices.Contains(t.factors, "0") {
			t = product("0")
		}
		b.terms = append(b.terms, t)
	}
	return b
}

// matched returns the pairs of two relations.
func (j joiner) matched(x, y operand, ofX, ofY relation) branch {
	b := j.pairs(x, y, member{relation: ofX}, member{relation: ofY}, "")
	b.from = ofX.text + " AS " + x.alias + "\nJOIN " + ofY.text + " AS " + y.alias + " ON " + j.on(ofY)
	return b
}

// alone returns the cells of x without a partner, times weight.
func (j joiner) alone(x, y operand, ofX relation, weight sql.Text, where ...sql.Text) branch {
	b := j.pairs(x, y, member{relation: ofX}, member{missing: true}, weight)
	b.from, b.where = ofX.text+" AS "+x.alias, where
	return b
}

func (j joiner) hasMatch(y operand, ofY relation) sql.Text {
	return "EXISTS (SELECT FROM " + ofY.text + " AS " + y.alias + " WHERE " + j.on(ofY) + ")"
}

// from returns the product's rows that some cells of x are part of. Every cell must count for at least one row.
func (j joiner) from(x, y operand, ofX, ofY relation) branch {
	switch {
	case j.filters():
		return j.alone(x, y, ofX, "", sql.If(j.Anti, "NOT ")+j.hasMatch(y, ofY))
	case y.absent == nil:
		return j.matched(x, y, ofX, ofY)
	}
	b := j.pairs(x, y, member{relation: ofX}, member{relation: ofY, optional: true}, "")
	b.from = ofX.text + " AS " + x.alias + "\nLEFT JOIN " + ofY.text + " AS " + y.alias + " ON " + j.on(ofY)
	return b
}

// all returns every row of the product.
func (j joiner) all(ofA, ofB relation) []branch {
	branches := []branch{j.from(j.a, j.b, ofA, ofB)}
	if j.NoA != nil {
		branches = append(branches, j.alone(j.b, j.a, ofB, "", "NOT "+j.hasMatch(j.a, ofA)))
	}
	return branches
}

// through returns the body of a lookup of the product, which starts from the cells that one side's lookup finds.
func (j joiner) through(start *ir.Side, found sql.Text) (declare []sql.Text, body sql.Text) {
	x, y := j.a, j.b
	if start == j.B {
		x, y = y, x
	}
	declare, statements, ofY := []sql.Text{x.variable() + " " + j.rows(x.Side) + "[]"}, []sql.Text{x.variable() + " := " + found + ";"}, j.table(y)
	if y.LookedUp {
		lookup := y.Lookup
		if lookup == nil {
			lookup = y.witness
		}
		declare, ofY = append(declare, y.variable()+" "+j.rows(y.Side)+"[]"), relation{text: unnest(y.variable())}
		statements = append(statements, y.variable()+" := "+j.meet(y, lookup, j.keysIn(x, unnest(x.variable())))+";")
	}
	rows := j.shape(j.Product).each(j.rows(j.Product), j.from(x, y, relation{text: unnest(x.variable())}, ofY))
	return declare, sql.Lines(append(statements, "_found := "+boundedArray(rows)+";")...)
}

// variable names the array of the cells that are looked up in this side.
func (o operand) variable() sql.Text { return "_cells_" + o.alias }

// keysIn selects the join key from cells of one side.
func (j joiner) keysIn(o operand, cells sql.Text) sql.Text {
	return oneLine(sql.Select{Items: j.keyOf(o), From: cells + " AS " + o.alias})
}

// meet returns the call of a side's lookup for the join keys that some queries select.
func (j joiner) meet(o operand, lookup *ir.Lookup, queries ...sql.Text) sql.Text {
	keys := sql.Block(sql.Join(queries, "\nUNION ALL ")) + " AS k " + sql.Parens(j.keyNames())
	value := func(key *ir.Column) sql.Text { return "k." + j.keyNames()[slices.Index(j.joinKey(o), key)] }
	return j.find(lookup, keys, value, sql.If(lookup.Prefix, "1"))
}
