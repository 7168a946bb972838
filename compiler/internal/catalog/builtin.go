package catalog

import (
	"cmp"
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/trellisc/trellisc/ir"
)

//go:generate go run ./generate

// builtinText has a line per object, with the fields that generate/builtin.sql selects.
//
//go:embed builtin.txt
var builtinText string

// listing is the objects that a generated file lists.
type listing struct {
	schema *Schema
	// base is where names that schema lacks are found: pg_catalog for an extension.
	base  *Schema
	casts map[[2]*Type]*Cast
}

// record is the fields of one line. Those that the line leaves off are empty.
type record [10]string

var builtins = sync.OnceValue(loadBuiltins)

func loadBuiltins() *listing {
	schema := newSchema(ir.CatalogSchema)
	return load(builtinText, schema, schema)
}

func load(text string, schema, base *Schema) *listing {
	b := &listing{schema: schema, base: base, casts: map[[2]*Type]*Cast{}}
	elems := map[*Type]string{}
	for line := range strings.Lines(text) {
		var r record
		copy(r[:], strings.Split(strings.TrimSpace(line), ";"))
		switch r[0] {
		case "collation":
			b.schema.Collations[r[1]] = &Collation{Object: b.object(r[1])}
		case "type":
			elems[b.addType(r)] = r[6]
		case "function":
			b.addFunction(r)
		case "operator":
			b.addOperator(r)
		case "cast":
			b.addCast(r)
		}
	}
	for t, elem := range elems {
		if t.Elem = b.typeNamed(elem); t.Kind == Multirange {
			t.Elem.Multirange = t
		}
	}
	return b
}

var (
	typeKinds    = map[string]TypeKind{"b": Base, "p": Pseudo, "r": Range, "m": Multirange}
	castContexts = map[string]CastContext{"i": Implicit, "a": Assignment, "e": Explicit}
)

func (b *listing) object(name string) Object { return Object{Schema: b.schema, Name: name} }

func (b *listing) typeNamed(name string) *Type {
	return cmp.Or(b.schema.typeNamed(name), b.base.typeNamed(name))
}

func (b *listing) addType(r record) *Type {
	flags := list(r[4])
	t := &Type{
		Object: b.object(r[1]), Kind: typeKinds[r[2]], Category: Category(r[3][0]),
		Preferred: slices.Contains(flags, "preferred"),
		Btree:     slices.Contains(flags, "btree"),
		Hash:      slices.Contains(flags, "hash"),
		Collation: b.base.Collations[r[5]],
	}
	if slices.Contains(flags, "array") {
		t.Array = arrayOf(t)
	}
	b.schema.Types[t.Name] = t
	return t
}

func (b *listing) addFunction(r record) {
	f := &Function{
		Object: b.object(r[1]), Args: b.types(r[2]), Result: b.typeNamed(r[3]),
		ArgNames: list(r[5]), Language: "internal", Recent: r[9] != "",
	}
	for _, flag := range list(r[4]) {
		f.setFlag(flag)
	}
	for _, output := range list(r[6]) {
		name, typeName, _ := strings.Cut(output, ":")
		f.Outputs = append(f.Outputs, Output{Name: name, Type: b.typeNamed(typeName)})
	}
	f.Defaults, f.DirectArgs = count(r[7]), count(r[8])
	b.schema.Functions[f.Name] = append(b.schema.Functions[f.Name], f)
}

func (f *Function) setFlag(flag string) {
	switch flag {
	case "immutable":
		f.Volatility = Immutable
	case "stable":
		f.Volatility = Stable
	case "aggregate":
		f.Kind = Aggregate
	case "ordered":
		f.Kind = OrderedSetAggregate
	case "window":
		f.Kind = WindowFunction
	case "strict":
		f.Strict = true
	case "set":
		f.ReturnsSet = true
	case "variadic":
		f.Variadic = true
	}
}

func (b *listing) addOperator(r record) {
	b.schema.Operators[r[1]] = append(b.schema.Operators[r[1]], &Operator{
		Object: b.object(r[1]), Left: b.typeNamed(r[2]), Right: b.typeNamed(r[3]),
		Function: b.function(r[4], r[5]), Equality: r[6] != "",
	})
}

func (b *listing) addCast(r record) {
	from, to := b.typeNamed(r[1]), b.typeNamed(r[2])
	b.casts[[2]*Type{from, to}] = &Cast{
		From: from, To: to, Context: castContexts[r[3]], InOut: r[4] == "i", Function: b.function(r[5], r[6]),
	}
}

func (b *listing) function(name, args string) *Function {
	types := b.types(args)
	for _, f := range slices.Concat(b.schema.Functions[name], b.base.Functions[name]) {
		if slices.Equal(f.Args, types) {
			return f
		}
	}
	return nil
}

func (b *listing) types(names string) []*Type {
	var types []*Type
	for _, name := range list(names) {
		types = append(types, b.typeNamed(name))
	}
	return types
}

func list(field string) []string {
	if field == "" {
		return nil
	}
	return strings.Split(field, ",")
}

func count(field string) int {
	if field == "" {
		return 0
	}
	n, _ := strconv.Atoi(field) // the generator writes only digits
	return n
}
