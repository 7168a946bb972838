package live

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/source"
)

type functionRow struct {
	OID, Result                    oid
	Schema, Name, Kind, Volatility string
	// Types lists all parameters. Modes and Names are parallel to it, or empty.
	Types                      []oid
	Modes, Names               []string
	Defaults, DirectArgs       int
	ReturnsSet, Strict         bool
	Support                    []oid
	Language, Body, Definition string
	Settings                   []string // each as name=value
	EqualitySchemas            []string // as for a view

	// defined has the parts of the function that come from parsing its definition.
	defined catalog.Function
}

func (row *functionRow) parse() {
	if row.Definition == "" {
		return
	}
	file := &source.File{Text: "CREATE FUNCTION f" + row.Definition}
	statement := source.Statement{File: file, End: len(file.Text)}
	// A function that does not parse is as opaque as one in C.
	if node, problem := statement.Parse(); problem == nil {
		ddl.Define(&row.defined, statement, node.GetCreateFunctionStmt(), ddl.PrintedPath(node, row.EqualitySchemas))
	}
}

var (
	functionKinds = map[string]catalog.FunctionKind{
		"f": catalog.PlainFunction, "a": catalog.Aggregate, "o": catalog.OrderedSetAggregate,
		"w": catalog.WindowFunction, "p": catalog.Procedure,
	}
	volatilities = map[string]catalog.Volatility{"v": catalog.Volatile, "s": catalog.Stable, "i": catalog.Immutable}
	castContexts = map[string]catalog.CastContext{"i": catalog.Implicit, "a": catalog.Assignment, "e": catalog.Explicit}
)

func (b *builder) addFunction(row functionRow) {
	f := &catalog.Function{
		Object: catalog.Object{Schema: b.Catalog.Schemas[row.Schema], Name: row.Name},
		Kind:   functionKinds[row.Kind], Defaults: row.Defaults, DirectArgs: row.DirectArgs,
		Result: b.typeOf(row.Result), ReturnsSet: row.ReturnsSet, Strict: row.Strict, Volatility: volatilities[row.Volatility],
		Language: row.Language, Body: row.Body, SQLBody: row.defined.SQLBody, DefaultValues: row.defined.DefaultValues,
	}
	if row.defined.Definition != nil {
		f.Definition = new(*row.defined.Definition)
		f.Definition.Pin(b.Catalog)
	}
	for _, setting := range row.Settings {
		name, value, _ := strings.Cut(setting, "=")
		if f.Settings = append(f.Settings, strings.ToLower(name)); name == "search_path" {
			f.SearchPath = ddl.Setting{Values: ddl.SplitPath(value)}.Path()
		}
	}
	b.setParameters(f, row)
	switch {
	case f.Schema == nil:
		return
	case f.Schema.IsBuiltin():
		for _, builtin := range f.Schema.Functions[f.Name] {
			if slices.Equal(builtin.Args, f.Args) {
				f = builtin
			}
		}
	default:
		f = f.Schema.AddFunction(f)
	}
	b.functions[row.OID] = f
}

func (b *builder) setParameters(f *catalog.Function, row functionRow) {
	for i, id := range row.Types {
		name, mode := "", "i"
		if i < len(row.Names) {
			name = row.Names[i]
		}
		if i < len(row.Modes) {
			mode = row.Modes[i]
		}
		if mode == "o" || mode == "b" || mode == "t" {
			f.Outputs = append(f.Outputs, catalog.Output{Name: name, Type: b.typeOf(id)})
		}
		if mode == "i" || mode == "b" || mode == "v" {
			f.Args, f.ArgNames, f.Variadic = append(f.Args, b.typeOf(id)), append(f.ArgNames, name), mode == "v"
		}
	}
	if strings.Join(f.ArgNames, "") == "" {
		f.ArgNames = nil
	}
}

const unreadFunction = "its function belongs to a schema that is not read"

func (b *builder) linkFunction(row functionRow) {
	if b.userSchema(row.Schema) == nil {
		return
	}
	f := b.functions[row.OID]
	for _, id := range row.Support {
		if support := b.functions[id]; support != nil {
			f.Support = append(f.Support, support)
		} else {
			f.Unknown = unreadFunction
		}
	}
}

type operatorRow struct {
	Schema, Name          string
	Left, Right, Function oid
	Equality              bool
}

func (b *builder) addOperator(row operatorRow) {
	o := &catalog.Operator{
		Object: catalog.Object{Name: row.Name}, Right: b.typeOf(row.Right),
		Function: b.functions[row.Function], Equality: row.Equality,
	}
	if row.Left != 0 {
		o.Left = b.typeOf(row.Left)
	}
	if o.Function == nil {
		o.Unknown = unreadFunction
	}
	b.userSchema(row.Schema).AddOperator(o)
}

type castRow struct {
	Source, Target, Function oid
	Context                  string
	InOut                    bool
}

func (b *builder) addCast(row castRow) {
	if row.Function != 0 && b.functions[row.Function] == nil {
		return
	}
	b.Catalog.Casts = append(b.Catalog.Casts, &catalog.Cast{
		From: b.typeOf(row.Source), To: b.typeOf(row.Target),
		Context: castContexts[row.Context], Function: b.functions[row.Function], InOut: row.InOut,
	})
}
