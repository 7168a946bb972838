package bind

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/bind/resolve"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// value is a bound expression, with what type resolution needs to know of it.
type value struct {
	expr ir.Expr
	typ  typ
	at   node
	// rowOf is the FROM item of which this is the whole row, if it is one.
	rowOf *entry
	// invocation is set for a call that has yet to be inlined.
	invocation *invocation
}

// field is a named value: a column of a query or of a FROM item, or a part of a record.
type field struct {
	name string
	value
	// literal is the untyped literal that a query's column holds, for a set operation to type.
	literal *ir.Const
	// collated is set where a query's column has a COLLATE clause, which also counts in a set operation.
	collated bool
	// unstarred is set for a column that * leaves out.
	unstarred bool
	// missing, unless nil, says why the field cannot be read.
	missing *missing
}

// missing is the problem of a column or type that cannot be used.
type missing struct{ message, remedy string }

func unknownBecause(what, because string) *missing {
	remedy := useDatabase
	if strings.HasPrefix(because, catalog.Unparsed) {
		remedy = "correct the statement at that place"
	}
	return &missing{"the definition of " + what + " is not known, because " + because, remedy}
}

// poison stands for an expression whose problem has been reported. Whatever uses it stays quiet.
func poison(at node) value {
	return value{expr: &ir.Const{Result: ir.Text, Null: true}, at: at}
}

func (v value) bad() bool     { return v.typ.Type == nil }
func (v value) untyped() bool { return resolve.IsUnknown(v.typ.Type) }

// column returns the column of a query's field.
func (f field) column() *ir.Column {
	column, _ := f.expr.(*ir.Column)
	return column
}

func anyBad(values []value) bool { return slices.ContainsFunc(values, value.bad) }

func exprsOf(values []value) []ir.Expr {
	var exprs []ir.Expr
	for _, v := range values {
		exprs = append(exprs, v.expr)
	}
	return exprs
}

func typesOf(values []value) []*catalog.Type {
	types := make([]*catalog.Type, len(values))
	for i, v := range values {
		types[i] = v.typ.Type
	}
	return types
}

func valuesOf(fields []field) []value {
	values := make([]value, len(fields))
	for i, f := range fields {
		values[i] = f.value
	}
	return values
}

func namesOf(fields []field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return names
}

func (b *binder) operands(t typ, args ...value) ir.Operands {
	return ir.Operands{Args: exprsOf(args), Result: b.irType(t)}
}

func (b *binder) form(at node, kind ir.FormKind, t typ, args ...value) value {
	if anyBad(args) {
		return poison(at)
	}
	return value{expr: &ir.Form{Operands: b.operands(t, args...), Kind: kind}, typ: t, at: at}
}

// logic joins conditions with AND or OR.
func (b *binder) logic(at node, kind ir.FormKind, args ...value) value {
	if len(args) == 1 {
		return args[0]
	}
	return b.form(at, kind, builtin("bool"), args...)
}

func (b *binder) constant(at node, t typ, text string) value {
	return value{expr: &ir.Const{Result: b.irType(t), Value: text}, typ: t, at: at}
}

func (b *binder) null(at node, t typ) value {
	return value{expr: &ir.Const{Result: b.irType(t), Null: true}, typ: t, at: at}
}

// newColumn returns a reference to a new column that holds values of type t.
func (b *binder) newColumn(at node, name, of string, t typ) field {
	if b.columns++; t.strength == explicit {
		t.strength = implicit
	}
	return field{name: name, value: value{expr: &ir.Column{Name: name, Of: of, Result: b.irType(t)}, typ: t, at: at}}
}

// project returns f as a new column, and the item that computes it.
func (b *binder) project(f field, of string) (field, plan.Item) {
	if column := f.column(); column != nil && of == "" {
		of = column.Of
	}
	out := b.newColumn(f.at, f.name, of, f.typ)
	out.column().Result = f.expr.Type()
	out.literal, out.missing, out.collated = f.literal, f.missing, f.collated || f.typ.strength == explicit
	b.clocked[out.column()] = b.overClock(f.expr)
	return out, plan.Item{Column: out.column(), Expr: f.expr}
}

// passThrough returns a projection of some of input's columns.
func passThrough(input plan.Rel, columns []*ir.Column) *plan.Project {
	project := &plan.Project{Input: input}
	for _, column := range columns {
		project.Items = append(project.Items, plan.Item{Column: column, Expr: column})
	}
	return project
}

// repeat accounts for the copies of v that a shorthand stands for, which could otherwise grow exponentially.
func (s *scope) repeat(v value, copies int) value {
	if len(ir.Args(v.expr)) == 0 {
		return v
	}
	exceeded := ir.Contains(v.expr, func(ir.Expr) bool {
		s.copied += copies
		return s.copied > maxCopied
	})
	if exceeded {
		s.within(v.at, s.copied, maxCopied, "the expression grows past %d terms when BETWEEN, IN, CASE and functions are spelled out", "compute its inner parts in a subquery")
		return poison(v.at)
	}
	return v
}
