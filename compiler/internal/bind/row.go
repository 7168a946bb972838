package bind

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// row binds ROW(…), whose fields remember their untyped literals for a cast or comparison to type.
func (s *scope) row(e *pg.RowExpr) value {
	fields, open := s.expand(e.Args)
	if open {
		return poison(e)
	}
	return s.record(e, valuesOf(fields))
}

func (s *scope) record(at node, values []value) value {
	if anyBad(values) {
		return poison(at)
	}
	fields := make([]field, len(values))
	for i, v := range values {
		fields[i] = field{name: fmt.Sprintf("f%d", i+1), value: s.typed(v)}
		if literal, ok := v.expr.(*ir.Const); ok && v.untyped() {
			fields[i].literal = literal
		}
	}
	if !s.fitsRecord(at, fields) {
		return poison(at)
	}
	t := builtin("record")
	t.fields = fields
	return value{expr: &ir.Row{Operands: s.operands(t, valuesOf(fields)...)}, typ: t, at: at}
}

// fitsRecord reports whether a record of these fields stays within the limit, and says so if not.
func (s *scope) fitsRecord(at node, fields []field) bool {
	if countFields(fields) > maxRecordFields {
		s.unsupported(at, fmt.Sprintf("the row has more than %d fields, counting those of rows within it", maxRecordFields), "convert the inner rows with to_jsonb")
		return false
	}
	return true
}

func countFields(fields []field) int {
	count := len(fields)
	for _, f := range fields {
		count += countFields(f.typ.fields)
	}
	return count
}

// rowOf returns a row of type t made of named fields.
func (s *scope) rowOf(at node, t typ, fields []field) value {
	row := &ir.Row{}
	if t.is("record") {
		t.fields, row.Names = fields, namesOf(fields)
	}
	row.Operands = s.operands(t, valuesOf(fields)...)
	return value{expr: row, typ: t, at: at}
}

// wholeRow returns the row of a FROM item as one value.
func (s *scope) wholeRow(owner *scope, e *entry, at node) value {
	if e.open {
		return poison(at)
	}
	fields := slices.Clone(e.fields)
	for i, f := range fields {
		fields[i].value = s.read(owner, f, at)
	}
	switch {
	case anyBad(valuesOf(fields)) || !s.fitsRecord(at, fields):
		return poison(at)
	case e.scalar:
		return fields[0].value
	}
	t := plain(cmp.Or(e.rowType, catalog.Builtin("record")))
	if e.scan != nil {
		// A plain view may remember fewer columns, but the row has the table's present ones.
		if t = plain(e.relation.RowType); !s.known(at, t.Type) {
			return poison(at)
		}
		fields = fieldsOf(t)
		for i, column := range e.scan.Columns {
			fields[i].expr = column
		}
	} else if e.relation != nil && e.relation.Kind == catalog.PlainView && len(s.viewColumns(e.relation)) == len(fields) {
		t = plain(e.relation.RowType)
	}
	row := s.rowOf(at, t, fields)
	if e.extended != nil {
		if e.marker == nil {
			e.marker = &ir.Column{Name: "present", Of: e.alias, Result: ir.Boolean}
			owner.level.owners[e.marker] = e
		}
		row.expr = &ir.Case{Operands: ir.Operands{Args: []ir.Expr{e.marker, row.expr, s.null(at, row.typ).expr}, Result: row.expr.Type()}}
	}
	e.rowUses++
	row.rowOf = e
	return row
}

// bareRow returns the Row of a whole-row reference, without the test for a missing row.
func bareRow(v value) *ir.Row {
	e := v.expr
	if guarded, ok := e.(*ir.Case); ok && v.rowOf != nil {
		e = guarded.Args[1]
	}
	row, _ := e.(*ir.Row)
	return row
}

// anonymous returns a table's whole row as a record with the same field names,
// which does not tie the generated code to the table's row type. It leaves other values alone.
func anonymous(v value) value {
	row := bareRow(v)
	if v.rowOf == nil || row == nil || row.Result.Kind != ir.CompositeType {
		return v
	}
	fields := fieldsOf(v.typ)
	record := ir.Record
	record.Fields, record.Sortable, record.Hashable = row.Result.Fields, row.Result.Sortable, row.Result.Hashable
	named := &ir.Row{Operands: ir.Operands{Args: row.Args, Result: record}, Names: namesOf(fields)}
	if guarded, ok := v.expr.(*ir.Case); ok {
		v.expr = &ir.Case{Operands: ir.Operands{Args: []ir.Expr{guarded.Args[0], named, &ir.Const{Result: record, Null: true}}, Result: record}}
	} else {
		v.expr = named
	}
	v.typ = builtin("record")
	v.typ.fields = fields
	return v
}

// presence returns a value that is NULL exactly when a whole row is, and reads none of its columns.
func (s *scope) presence(row value) value {
	row.rowOf.rowUses--
	present := s.constant(row.at, builtin("bool"), "true")
	if guarded, ok := row.expr.(*ir.Case); ok {
		present.expr = guarded.Args[0]
	}
	return present
}

// indirection binds field selections and subscripts.
func (s *scope) indirection(e *pg.A_Indirection) value {
	v := s.expr(e.Arg)
	for steps := e.Indirection; len(steps) > 0 && !v.bad(); {
		count := slices.IndexFunc(steps, func(n *pg.Node) bool { return n.GetAIndices() == nil })
		switch {
		case count < 0:
			v, steps = s.subscript(e, v, steps), nil
		case count > 0:
			v, steps = s.subscript(e, v, steps[:count]), steps[count:]
		case steps[0].GetAStar() != nil:
			return s.invalid(e, "a row cannot be expanded with * here", "")
		default:
			v, steps = s.selectField(e, v, lastWord(steps[:1])), steps[1:]
		}
	}
	return v
}

func (s *scope) selectField(at node, row value, name string) value {
	var fields []field
	if row.typ.isRow() {
		fields = fieldsOf(row.typ)
	}
	if i := slices.Index(namesOf(fields), name); i >= 0 {
		s.releaseRow(row)
		return s.fieldAt(at, row, fields, i)
	}
	if s.isAttribute(name, row) {
		return s.apply(at, ir.Name{Name: name}, row)
	}
	return s.invalid(at, fmt.Sprintf("type %s has no field %s", row.typ, ir.QuoteIdent(name)), suggest(name, namesOf(fields)))
}

// releaseRow notes that only fields of a whole row are used, which a new column does not change.
func (s *scope) releaseRow(row value) {
	if row.rowOf != nil {
		row.rowOf.rowUses--
	}
}

func (s *scope) fieldAt(at node, row value, fields []field, i int) value {
	v := value{typ: fields[i].typ, at: at}
	switch built := bareRow(row); {
	case built != nil:
		v.expr = built.Args[i]
	default:
		v.expr = &ir.Select{Operands: s.operands(v.typ, row), Field: fields[i].name}
	}
	return v
}

// spread returns the fields of (row).*, or nil after a problem.
func (s *scope) spread(row value) []field {
	if row.bad() {
		return nil
	}
	if !row.typ.isRow() || len(fieldsOf(row.typ)) == 0 {
		s.invalid(row.at, "type "+row.typ.String()+" has no known fields to expand with *", "")
		return nil
	}
	s.releaseRow(row)
	parts := fieldsOf(row.typ)
	if row = s.repeat(row, len(parts)); row.bad() {
		return nil
	}
	fields := make([]field, len(parts))
	for i, part := range parts {
		fields[i] = field{name: part.name, value: s.fieldAt(row.at, row, parts, i)}
	}
	return fields
}

const maxDimensions = 6

func (s *scope) subscript(at node, container value, steps []*pg.Node) value {
	t := container.typ.base()
	sliced := slices.ContainsFunc(steps, func(n *pg.Node) bool { return n.GetAIndices().IsSlice })
	result, ok := s.subscriptType(at, t, sliced, len(steps))
	if !ok {
		return poison(at)
	}
	args := []value{container}
	var indexes []ir.Index
	for _, step := range steps {
		index := step.GetAIndices()
		indexes = append(indexes, ir.Index{Slice: index.IsSlice, Lower: index.Lidx != nil, Upper: index.Uidx != nil})
		for _, bound := range []*pg.Node{index.Lidx, index.Uidx} {
			if bound != nil {
				args = append(args, s.index(t, s.expr(bound)))
			}
		}
	}
	if anyBad(args) {
		return poison(at)
	}
	return value{expr: &ir.Subscript{Operands: s.operands(result, args...), Indexes: indexes}, typ: result, at: at}
}

func (s *scope) subscriptType(at node, t typ, sliced bool, count int) (typ, bool) {
	switch {
	case t.is("jsonb") && !sliced:
		return t, true
	case t.Name == "hstore" && !sliced && count == 1:
		return builtin("text"), true
	case t.Elem == nil || (t.Kind != catalog.Array && t.Kind != catalog.Base):
		s.invalid(at, "a value of type "+t.String()+" cannot be subscripted like this", "")
		return t, false
	case count > maxDimensions:
		s.invalid(at, fmt.Sprintf("an array has at most %d dimensions", maxDimensions), "")
		return t, false
	case t.Kind == catalog.Base && !sliced:
		return plain(t.Elem), true
	case !sliced:
		t.Type = t.Elem
	}
	return t, true
}

// index converts a subscript of a container of type t.
func (s *scope) index(t typ, v value) value {
	if t.Elem == nil && !v.bad() && (v.untyped() || s.resolver().CanCoerce(v.typ.Type, catalog.Builtin("text"), catalog.Implicit)) {
		return s.assign(v, builtin("text"), "a subscript")
	}
	return s.assign(v, builtin("int4"), "a subscript")
}
