package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// sought is a column of a table, and the value that is wanted in it.
type sought struct {
	kind       ir.Type
	have, want sql.Text
}

func (s sought) equal() sql.Text { return equal(s.kind, s.have, s.want) }

func (s sought) bothNull() sql.Text { return absent(s.kind, s.want) + " AND " + absent(s.kind, s.have) }

func (s sought) alike() sql.Text { return "(" + s.equal() + " OR " + s.bothNull() + ")" }

// search is a query for the rows that have one key. It stands under LATERAL.
type search struct {
	sql.Select
	// keys are in the order of the index that serves them.
	keys []sought
	// nulls is set when a NULL finds a NULL.
	nulls bool
}

// text returns the query in parentheses. No index serves IS NOT DISTINCT FROM, so there is
// a branch for each key that may be the first NULL, and the wanted values switch all but one off.
func (s search) text() sql.Text {
	cases := [][]sql.Text{sql.Map(s.keys, sought.equal)}
	for i, key := range s.keys {
		if s.nulls {
			cases = append(cases, slices.Concat(cases[0][:i], []sql.Text{key.bothNull()}, sql.Map(s.keys[i+1:], sought.alike)))
		}
	}
	return sql.Block(sql.Join(sql.Map(cases, func(conditions []sql.Text) sql.Text {
		query := s.Select
		query.Where = slices.Concat(conditions, s.Where)
		if query.Limit != "" && len(cases) > 1 {
			return sql.Block(query.Text())
		}
		return oneLine(query)
	}), "\nUNION ALL "))
}

// oneLine returns a query on one line, if it is short.
func oneLine(query sql.Select) sql.Text {
	const width = 150
	line := "SELECT " + sql.Commas(query.Items) + " FROM " + query.From + sql.If(len(query.Where) > 0, " WHERE "+sql.Join(query.Where, " AND "))
	if len(line) > width || len(query.GroupBy)+len(query.OrderBy) > 0 || query.Limit != "" {
		return query.Text()
	}
	return line
}

// cellSearch finds, under the alias c, the stored cells that have some values in these keys.
func (g *generator) cellSearch(side *ir.Side, keys []*ir.Column, values []sql.Text, nulls bool) search {
	s := g.shape(side)
	found := search{Select: sql.Select{Items: []sql.Text{"c.*"}, From: g.rows(side) + " AS c"}, nulls: nulls}
	wanted := func(column *ir.Column) sought {
		return sought{column.Result, "c." + s.name(column), values[slices.Index(keys, column)]}
	}
	lacks := func(column *ir.Column) bool { return !slices.Contains(keys, column) }
	if side.Partitioned && !slices.ContainsFunc(side.Partition, lacks) && (len(side.Partition) > 0 || len(keys) == 0) {
		part := partHash(side.Partition, sql.Map(side.Partition, func(column *ir.Column) sql.Text { return wanted(column).want }))
		found.Where = []sql.Text{"c._part = " + part}
		for _, key := range keys {
			found.addFilter(wanted(key))
		}
		return found
	}
	ordered := keys
	if !slices.ContainsFunc(side.Sought, func(index []*ir.Column) bool { return slices.Equal(index, keys) }) {
		ordered = s.keysWhere(func(key ir.Key) bool { return !lacks(key.Column) })
	}
	for _, key := range ordered {
		if slices.ContainsFunc(side.Keys, func(k ir.Key) bool { return k.Column == key && k.Indexed }) {
			found.addIndexed(wanted(key))
		} else {
			found.keys = append(found.keys, wanted(key))
		}
	}
	return found
}

// addIndexed seeks a key of a side's unique index, which of a long key holds only the head.
func (s *search) addIndexed(key sought) {
	if !isCut(key.kind) {
		s.keys = append(s.keys, key)
		return
	}
	s.keys = append(s.keys, sought{ir.Text, head(key.kind, key.have), head(key.kind, key.want)})
	s.addFilter(key)
}

// addFilter seeks a key that the index does not settle.
func (s *search) addFilter(key sought) {
	condition := key.equal()
	if s.nulls {
		condition = key.alike()
	}
	s.Where = append(s.Where, condition)
}

// sameCellSearch finds, under the alias c, the stored cell that the delta d belongs to.
func (g *generator) sameCellSearch(side *ir.Side) search {
	found := search{Select: sql.Select{Items: []sql.Text{"c.*"}, From: g.rows(side) + " AS c"}, nulls: true}
	for _, entry := range g.shape(side).index() {
		switch {
		case entry.key == nil:
			found.Where = append(found.Where, "c."+entry.name+" = d."+entry.name)
		case entry.order.Expr == nil:
			found.addIndexed(sought{entry.key.Result, "c." + entry.name, "d." + entry.name})
		default:
			found.keys = append(found.keys, sought{entry.key.Result, "c." + entry.name, "d." + entry.name})
		}
	}
	return found
}
