package sqlgen

import (
	"cmp"
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// boundCalls are the functions through which a view reaches what is not in pg_catalog. Each has a
// SQL-standard body, which PostgreSQL binds once, as it does a view, and inlines where it can.
type boundCalls struct {
	names   *naming.Set
	known   map[sql.Text]sql.Text // names by definition
	objects []sql.Text
}

// define returns the name of a bound object, and makes it unless one has the same definition.
func (g *generator) define(kind sql.Text, wish string, definition sql.Text) sql.Text {
	b := &g.bound
	if b.names == nil {
		b.names, b.known = naming.NewSet(40), map[sql.Text]sql.Text{}
	}
	if b.known[definition] == "" {
		b.known[definition] = g.object("", b.names.Take(naming.Slug(wish, "call")))
		b.objects = append(b.objects, "CREATE "+kind+" "+b.known[definition]+definition+";")
	}
	return b.known[definition]
}

func (g *generator) defineFunction(wish string, params []sql.Text, returns, options, body sql.Text) sql.Text {
	return g.define("FUNCTION", wish,
		"("+sql.Commas(params)+") RETURNS "+returns+" LANGUAGE sql STABLE PARALLEL SAFE"+options+"\n"+body)
}

func (g *generator) defineRow(wish string, row *shape) sql.Text {
	fields := sql.Map(row.keyColumns(), func(c *ir.Column) sql.Text { return row.name(c) + " " + columnType(c.Result.Bare()) })
	return g.define("TYPE", wish, " AS "+sql.Parens(fields))
}

func atomic(query sql.Text) sql.Text { return sql.Lines("BEGIN ATOMIC", sql.Indent(query)+";", "END") }

// bindings returns the objects that the SQL printed so far relies on. They are made under the view's search path, and nothing after them is.
func (g *generator) bindings() sql.Text {
	var calls sql.Text
	if len(g.bound.objects) > 0 {
		calls = sql.Lines(
			sql.Comment("What the view uses from outside pg_catalog, bound here so that nothing made later takes its place."),
			sql.Lines(g.bound.objects...),
			sql.Comment("A function whose body is a string looks its own names up, and is given the view's search path if it needs one."),
			"PERFORM trellis.fit_calls("+sql.Literal(g.home)+");")
	}
	query := sql.Fill(`
CREATE FUNCTION {rows}() RETURNS SETOF {query} LANGUAGE sql STABLE SET search_path = {path}
BEGIN ATOMIC SELECT * FROM {query}; END;`, sql.Args{"rows": g.object("run", "query"), "query": g.object("query"), "path": g.searchPath()})
	return sql.Paragraphs(query, g.enumBindings(), calls, "SET LOCAL search_path = "+ownPath+";")
}

// body prints the inside of a bound function. Any part for which outside returns something is spelled that way.
func body(outside func(ir.Expr) sql.Text) ir.Printer {
	var p ir.Printer
	p.Leaf = func(e ir.Expr) string { return string(outside(e)) }
	p.Branch = func(e ir.Expr) string {
		if spelled := outside(e); spelled != "" {
			return string(spelled)
		}
		if op, ok := e.(*ir.Op); ok && comparesExtension(op.Operator, op.Args) {
			own := *op
			own.Operator.Schema = op.Args[0].Type().Base().Name.Schema
			return "(" + p.Expr(&own) + ")"
		}
		if form, ok := e.(*ir.Form); ok && impliesEquality(form) && isExtension(form.Args[0].Type()) && isExtension(form.Args[1].Type()) {
			return string(withEqualitySpelled(form, sql.Text(p.Atom(form.Args[0])), sql.Text(p.Atom(form.Args[1]))))
		}
		return ""
	}
	return p
}

// withEqualitySpelled writes NULLIF or IS DISTINCT FROM with an extension's operator. A dump cannot say
// which operator those keywords mean, and a restore would pick a built-in one.
func withEqualitySpelled(form *ir.Form, left, right sql.Text) sql.Text {
	same := equal(form.Args[0].Type(), left, right)
	if form.Kind == ir.NullIf {
		return "CASE WHEN " + same + " THEN NULL ELSE " + left + " END"
	}
	return "(" + sql.If(form.Kind == ir.DistinctFrom, "NOT ") + "coalesce(" + same + ", " + left + " IS NULL AND " + right + " IS NULL))"
}

// maxParameters is PostgreSQL's limit.
const maxParameters = 100

// parameters returns the parts of e that are computed outside its bound function.
func parameters(e ir.Expr) []ir.Expr {
	var parts []ir.Expr
	for _, arg := range ir.Args(e) {
		_, constant := arg.(*ir.Const)
		inner := []ir.Expr{arg}
		if constant || ir.Written(arg) != arg || !arg.Type().Storable() || needsBinding(arg) {
			inner = parameters(arg)
		}
		for _, part := range inner {
			if _, column := part.(*ir.Column); !column || !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
	}
	return parts
}

// bind returns the call of a function that computes e, or nothing if no function could take its operands.
func (s *scope) bind(e ir.Expr) sql.Text {
	params := parameters(e)
	readsRecord := slices.ContainsFunc(ir.Columns(e), func(c *ir.Column) bool { return !c.Result.Storable() })
	if readsRecord || len(params) > maxParameters {
		return ""
	}
	// A parameter has no collation of its own, so the body states the one that the operand has.
	outranked := outrankedCollations(e)
	inside := body(func(part ir.Expr) sql.Text {
		at := slices.Index(params, part)
		if at < 0 {
			return ""
		}
		if t := part.Type(); t.Collation != (ir.Name{}) && !slices.Contains(outranked, t.Collation) {
			return "($" + sql.Int(at+1) + " COLLATE " + sql.Name(t.Collation) + ")"
		}
		return "$" + sql.Int(at+1)
	})
	value := sql.Text(inside.Expr(e))
	returns, text := typeName(e.Type().Bare()), "RETURN "+value
	types := sql.Map(params, func(param ir.Expr) sql.Text { return typeName(param.Type().Bare()) })
	table := s.g.tableCall(e)
	if table != nil {
		returns, text = tableFunction(*table, value)
		// Where results have names, pg_dump prints a parameter without one as "".
		for i := range types {
			types[i] = "_" + sql.Int(i+1) + " " + types[i]
		}
	}
	options := sql.If(ir.Contains(e, looksUp), " SET search_path = "+s.g.searchPath())
	args := sql.Map(params, func(param ir.Expr) sql.Text { return sql.Text(s.printer().Expr(param)) })
	call := s.g.defineFunction(subject(e), types, returns, options, text) + "(" + sql.Commas(args) + ")"
	// The result takes its collation from the arguments, which do not have that of a domain inside.
	collation := e.Type().Collation
	if collation != (ir.Name{}) && table == nil && !slices.ContainsFunc(params, func(p ir.Expr) bool { return p.Type().Collation == collation }) {
		return "(" + call + " COLLATE " + sql.Name(collation) + ")"
	}
	return call
}

// outrankedCollations returns the collations of e's operands that give way to a COLLATE clause, or that cancel each other.
func outrankedCollations(e ir.Expr) []ir.Name {
	var implied []ir.Name
	var stated *ir.Name
	for _, arg := range ir.Args(e) {
		collation := arg.Type().Collation
		if ir.Contains(arg, func(part ir.Expr) bool { _, is := part.(*ir.Collate); return is && part.Type().Collation == collation }) &&
			(collation != ir.Name{} || arg.Type().Is("text", "varchar", "bpchar") || isExtension(arg.Type())) {
			stated = &collation
		} else if collation != (ir.Name{}) && !slices.Contains(implied, collation) {
			implied = append(implied, collation)
		}
	}
	if stated != nil {
		return slices.DeleteFunc(implied, func(collation ir.Name) bool { return collation == *stated })
	}
	if len(implied) > 1 {
		return implied
	}
	return nil
}

var operatorWords = map[string]string{
	"=": "equal", "<>": "unequal", "<": "less", "<=": "at_most", ">": "greater", ">=": "at_least",
	"+": "plus", "-": "minus", "*": "times", "/": "divided", "||": "concat", "~~": "like", "~~*": "ilike",
	"@>": "contains", "<@": "within", "&&": "overlaps", "->": "field",
}

// subject is a word for what e does.
func subject(e ir.Expr) string {
	switch e := e.(type) {
	case *ir.Call:
		return e.Func.Name
	case *ir.Op:
		return cmp.Or(operatorWords[e.Operator.Name], "operator")
	case *ir.Quantified:
		return cmp.Or(operatorWords[e.Operator.Name], "operator") + "_among"
	case *ir.Form:
		return string(e.Kind)
	case *ir.Const:
		return e.Value
	case *ir.Select:
		return e.Field
	}
	return "as_" + cmp.Or(e.Type().Name.Name, "array")
}

// tableCall returns the function in FROM that e is, if it is one.
func (g *generator) tableCall(e ir.Expr) *ir.TableCall {
	for _, n := range g.view.Nodes {
		for _, side := range ir.Sides(n) {
			for _, feed := range side.Feeds {
				for _, expand := range feed.Expands {
					if at := slices.IndexFunc(expand.Calls, func(call ir.TableCall) bool { return ir.Expr(call.Call) == e }); at >= 0 {
						return &expand.Calls[at]
					}
				}
			}
		}
	}
	return nil
}

// tableFunction returns the result and the body of a function that gives the rows of a call.
func tableFunction(call ir.TableCall, value sql.Text) (returns, text sql.Text) {
	if call.Defined {
		columns := sql.Map(call.Columns, func(c *ir.Column) sql.Text { return sql.Ident(c.Name) + " " + columnType(c.Result) })
		return "SETOF record", atomic("SELECT * FROM " + value + " AS " + sql.Parens(columns))
	}
	if call.Call.Result.Storable() {
		return "SETOF " + typeName(call.Call.Result.Bare()), atomic("SELECT " + value)
	}
	row := newShape(call.Columns, nil)
	columns := sql.Map(call.Columns, func(c *ir.Column) sql.Text { return row.name(c) + " " + typeName(c.Result.Bare()) })
	return "TABLE " + sql.Parens(columns), atomic("SELECT * FROM " + value)
}

// unnested is the FROM of a bound function whose first parameter holds its rows.
const unnested = "pg_catalog.unnest($1) AS r"

// fields spells the columns of a row as those of unnested.
func fields(row *shape) func(ir.Expr) sql.Text {
	return func(e ir.Expr) sql.Text {
		if column, ok := e.(*ir.Column); ok {
			return "r." + row.name(column)
		}
		return ""
	}
}

func (s *scope) row(row *shape, rowType sql.Text) sql.Text {
	return "ROW(" + sql.Commas(sql.Map(row.keyColumns(), func(c *ir.Column) sql.Text { return s.columns[c] })) + ")::" + rowType
}

// bindAggregate returns an aggregate that collects a group's rows, and hands them to a function with the call in it.
func (s *scope) bindAggregate(collected ir.Collected) sql.Text {
	call := collected.Call
	aggregated, direct := []ir.Expr{call.Filter}, []ir.Expr(nil)
	for _, order := range call.Order {
		aggregated = append(aggregated, order.Expr)
	}
	if call.WithinGroup {
		direct = slices.Clone(call.Args)
	} else {
		aggregated = slices.Concat(call.Args, aggregated)
	}
	if call.Then != nil {
		direct = append(direct, call.Then.Args[1:]...)
	}
	row, params := newShape(ir.Columns(aggregated...), nil), ir.Columns(direct...)
	rowType := s.g.defineRow(call.Func.Name+"_input", row)
	types, args := []sql.Text{rowType + "[]"}, []sql.Text{"array_agg(" + s.row(row, rowType) + ")"}
	for _, param := range params {
		types, args = append(types, typeName(param.Result.Bare())), append(args, s.columns[param])
	}
	inside := body(func(e ir.Expr) sql.Text {
		if column, ok := e.(*ir.Column); ok && slices.Contains(params, column) {
			return "$" + sql.Int(slices.Index(params, column)+2)
		}
		return fields(row)(e)
	})
	query := sql.Select{Items: []sql.Text{sql.Text(inside.Aggregate(call))}, From: unnested}
	return s.g.defineFunction(call.Func.Name, types, typeName(collected.Result.Bare()), "", atomic(query.Text())) + "(" + sql.Commas(args) + ")"
}

// bindWindows returns the call of a function that takes the rows of from and adds a node's window functions to them.
func (s *scope) bindWindows(n *ir.Window, from sql.Text) sql.Text {
	columns := s.g.shape(n.Cells).keyColumns()
	given := newShape(columns, nil)
	items := given.of("r", columns)
	for _, call := range n.Calls {
		columns, items = append(columns, call.Column), append(items, sql.Text(body(fields(given)).Window(call.Call)))
	}
	results := newShape(columns, nil)
	rowType := s.g.defineRow(n.Label()+"_input", given)
	function := s.g.defineFunction(n.Label(), []sql.Text{rowType + "[]"}, "SETOF "+s.g.defineRow(n.Label()+"_output", results), "",
		atomic(sql.Select{Items: items, From: unnested}.Text()))
	rows := sql.Select{Items: []sql.Text{s.row(given, rowType)}, From: from}
	s.see("_windowed", results)
	return function + "(ARRAY" + sql.Block(rows.Text()) + ") AS _windowed"
}
