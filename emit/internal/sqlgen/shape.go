package sqlgen

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// shape is the row type of a node's deltas: keys, _n, partials, and for a side the columns that index its cells.
type shape struct {
	keys     []ir.Key
	partials []*ir.Column
	names    map[*ir.Column]string
	side     *ir.Side // nil unless the rows are stored
	// ends are the keys of which grouping keeps only the greatest (true) or least value.
	ends map[*ir.Column]bool
}

// reservedColumns are system columns, and variables that PL/pgSQL declares by itself.
var reservedColumns = []string{"ctid", "tableoid", "xmin", "xmax", "cmin", "cmax", "found", "sqlstate", "sqlerrm"}

func newShape(keys, partials []*ir.Column) *shape {
	s := &shape{partials: partials, names: map[*ir.Column]string{}}
	taken := naming.NewSet(naming.MaxIdentifier, reservedColumns...)
	for _, column := range slices.Concat(keys, partials) {
		wishes := []string{plainName(column.Name)}
		if column.Of != "" {
			wishes = append(wishes, plainName(column.Of+"_"+column.Name))
		}
		s.names[column] = taken.Take(wishes...)
	}
	for _, column := range keys {
		s.keys = append(s.keys, ir.Key{Column: column})
	}
	return s
}

func plainName(name string) string {
	if name = strings.TrimLeft(name, "_"); name != "" && name != "?column?" {
		return name
	}
	return "value"
}

func (g *generator) shape(n ir.Node) *shape {
	side := ir.Results(n)
	if side != nil {
		n = side
	}
	if known := g.shapes[n]; known != nil {
		return known
	}
	s := newShape(n.Gives())
	if source, ok := n.(*ir.Source); ok {
		s = newShape(source.Columns, nil)
		if source.Leaf != nil {
			s.keys = append(s.keys, ir.Key{Column: source.Leaf})
			s.names[source.Leaf] = "_leaf"
		}
	}
	if side != nil {
		s.keys = side.Keys
		if !side.LookedUp {
			s.side = side
		}
	}
	g.shapes[n] = s
	return s
}

func (s *shape) name(column *ir.Column) sql.Text { return sql.Ident(s.names[column]) }

func (s *shape) plainNames(columns []*ir.Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = s.names[column]
	}
	return names
}

// of returns references to columns of a row with this alias.
func (s *shape) of(alias sql.Text, columns []*ir.Column) []sql.Text {
	return sql.Map(columns, func(c *ir.Column) sql.Text { return alias + "." + s.name(c) })
}

// keysWhere returns the keys for which match holds.
func (s *shape) keysWhere(match func(ir.Key) bool) []*ir.Column {
	var columns []*ir.Column
	for _, key := range s.keys {
		if match(key) {
			columns = append(columns, key.Column)
		}
	}
	return columns
}

func (s *shape) keyColumns() []*ir.Column { return s.keysWhere(func(ir.Key) bool { return true }) }

func (s *shape) digested() []*ir.Column {
	return s.keysWhere(func(key ir.Key) bool { return !key.Indexed })
}

// sums returns the names of the columns that add up.
func (s *shape) sums() []sql.Text {
	return append([]sql.Text{"_n"}, sql.Map(s.partials, s.name)...)
}

// derived is a column of a stored cell that follows from its keys.
type derived struct{ name, kind, value sql.Text }

// derivedColumns returns the columns that index a side's cells, computed from a row with this alias.
func (s *shape) derivedColumns(alias sql.Text) []derived {
	if s.side == nil {
		return nil
	}
	var columns []derived
	if s.side.Partitioned {
		columns = append(columns, derived{"_part", "bigint", partHash(s.side.Partition, s.of(alias, s.side.Partition))})
	}
	if long := s.longSorts(); len(long) > 0 {
		columns = append(columns, derived{"_long", "boolean", "octet_length(" + rowText(s.of(alias, long)) + ") > " + sql.Int(maxSorted)})
	}
	if digested := s.digested(); len(digested) > 0 {
		columns = append(columns, derived{"_digest", "bytea", "trellis.digest(" + rowText(s.of(alias, digested)) + ")"})
	}
	if len(columns) == 0 && len(s.keys) == 0 {
		columns = append(columns, derived{"_one", "boolean", "true"})
	}
	return columns
}

// maxSorted is how many bytes of text the index has room for, in any type that they may spell.
const maxSorted = 500

// longSorts returns the keys that cells are sorted by, and whose values may not fit an index.
func (s *shape) longSorts() []*ir.Column {
	var long []*ir.Column
	for _, order := range s.side.Sort {
		if column := ir.Columns(order.Expr)[0]; !column.Result.Short() {
			long = append(long, column)
		}
	}
	return long
}

// partHash is equal for values that are equal in these columns, NULLs included, however long they are.
func partHash(columns []*ir.Column, values []sql.Text) sql.Text {
	var hashable []sql.Text
	for i, column := range columns {
		if column.Result.Hashable {
			hashable = append(hashable, values[i])
		}
	}
	if len(hashable) == 0 {
		return "0::bigint"
	}
	return "hash_record_extended(ROW(" + sql.Commas(hashable) + "), 0)"
}

// indexEntry is one column of a side's unique index.
type indexEntry struct {
	name  sql.Text
	order ir.Order
	key   *ir.Column // nil for a derived column
	// long entries leave out the values of a cell that is _long. Such cells are read all together.
	long bool
}

// index returns the columns of a side's unique index. Its order is the order in which cells are locked.
func (s *shape) index() []indexEntry {
	var entries []indexEntry
	add := func(column *ir.Column, order ir.Order) {
		if !slices.ContainsFunc(entries, func(e indexEntry) bool { return e.key == column }) {
			entries = append(entries, indexEntry{s.name(column), order, column, slices.Contains(s.longSorts(), column)})
		}
	}
	rest := s.derivedColumns("")
	for len(rest) > 0 && (rest[0].name == "_part" || rest[0].name == "_long") {
		entries, rest = append(entries, indexEntry{name: rest[0].name}), rest[1:]
	}
	for _, order := range s.side.Sort {
		add(ir.Columns(order.Expr)[0], order)
	}
	for _, column := range s.keysWhere(func(key ir.Key) bool { return key.Indexed }) {
		add(column, ir.Order{})
	}
	for _, column := range rest {
		entries = append(entries, indexEntry{name: column.name})
	}
	return entries
}

// of returns the entry's value, for a row whose columns have this prefix.
func (e indexEntry) of(prefix sql.Text) sql.Text {
	if e.long {
		return "(CASE WHEN NOT " + prefix + "_long THEN " + prefix + e.name + " END)"
	}
	if e.key != nil && e.order.Expr == nil {
		return indexed(e.key.Result, prefix+e.name)
	}
	return prefix + e.name
}

func (e indexEntry) ordered() sql.Text { return e.of("") + sql.Text(e.order.Direction()) }

// row returns a value of a row type from all its keys and sums. The columns that only index a cell stay NULL.
func (s *shape) row(rowType sql.Text, values ...sql.Text) sql.Text {
	return "ROW" + sql.Parens(append(values, sql.Map(s.derivedColumns(""), func(derived) sql.Text { return "NULL" })...)) + "::" + rowType
}

func rowText(values []sql.Text) sql.Text { return "ROW(" + sql.Commas(values) + ")::text" }

// qualify puts an alias before each name.
func qualify(alias sql.Text, names []sql.Text) []sql.Text {
	return sql.Map(names, func(name sql.Text) sql.Text { return alias + "." + name })
}

// comparedToZero compares a row of sums with zeros.
func comparedToZero(operator sql.Text, sums []sql.Text) sql.Text {
	if len(sums) == 1 {
		return sums[0] + " " + operator + " 0"
	}
	zeros := sql.Map(sums, func(sql.Text) sql.Text { return "0" })
	return sql.Parens(sums) + " " + operator + " (" + sql.Commas(zeros) + ")"
}

func typeName(t ir.Type) sql.Text { return sql.Text(t.String()) }

// columnType returns a type for a column definition, with its collation.
func columnType(t ir.Type) sql.Text {
	if t.Collation == (ir.Name{}) {
		return typeName(t)
	}
	return typeName(t) + " COLLATE " + sql.Name(t.Collation)
}

func isExtension(t ir.Type) bool {
	base := t.Base()
	return base.Kind == ir.BaseType && base.Name.Schema != ir.CatalogSchema
}

// equal compares two values by their type's own operator, which need not be on the search path.
func equal(t ir.Type, left, right sql.Text) sql.Text {
	if isExtension(t) {
		return left + " OPERATOR(" + sql.Ident(t.Base().Name.Schema) + ".=) " + right
	}
	return left + " = " + right
}

// sameGroup compares two values as GROUP BY does. Arrays take NULLs as equal, and unlike IS NOT DISTINCT FROM they can be hashed.
func sameGroup(t ir.Type, left, right sql.Text) sql.Text {
	same := "ARRAY[" + left + "] = ARRAY[" + right + "]"
	if t.Base().Kind == ir.ArrayType {
		return same + " AND (" + left + " IS NULL) = (" + right + " IS NULL)"
	}
	return same
}

// present tests for a value, even a composite one with NULL fields.
func present(t ir.Type, value sql.Text) sql.Text {
	if t.Base().Kind == ir.CompositeType {
		return "num_nonnulls(" + value + ") = 1"
	}
	return value + " IS NOT NULL"
}

func absent(t ir.Type, value sql.Text) sql.Text {
	if t.Base().Kind == ir.CompositeType {
		return "num_nulls(" + value + ") = 1"
	}
	return value + " IS NULL"
}

// sameCell compares the keys of two rows as the cells of s tell them apart.
func (s *shape) sameCell(left, right sql.Text, columns []*ir.Column) sql.Text {
	var same []sql.Text
	for _, key := range s.keys {
		a, b := left+"."+s.name(key.Column), right+"."+s.name(key.Column)
		switch {
		case !slices.Contains(columns, key.Column):
		case key.Indexed || key.Result.EqualMeansIdentical():
			same = append(same, sameGroup(key.Result, a, b))
		default:
			same = append(same, rowText([]sql.Text{a})+" = "+rowText([]sql.Text{b}))
		}
	}
	return allOf(same)
}

// allOf joins conditions, of which there may be none.
func allOf(conditions []sql.Text) sql.Text {
	if text := sql.And(conditions); text != "" {
		return text
	}
	return "true"
}

// tieBreakers returns what to sort by so that only identical values of these columns tie.
func tieBreakers(columns []*ir.Column) []ir.Order {
	var order []ir.Order
	for _, column := range columns {
		var e ir.Expr = column
		if !column.Result.EqualMeansIdentical() {
			text := &ir.Cast{Operands: ir.Operands{Args: []ir.Expr{&ir.Row{Operands: ir.Operands{Args: []ir.Expr{e}, Result: ir.Record}}}, Result: ir.Text}}
			e = &ir.Collate{Operands: ir.Operands{Args: []ir.Expr{text}, Result: ir.Text}, Collation: ir.Builtin("C")}
		}
		order = append(order, ir.Order{Expr: e})
	}
	return order
}
