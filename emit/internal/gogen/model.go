package gogen

import (
	"cmp"
	"maps"
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// goPackage is a program with its Go names and types.
type goPackage struct {
	views []*view
	enums []*enum
}

type view struct {
	*ir.View
	name, file string
	columns    []*column
	key        []*column
	// listAfter names the function that pages through the view, if its key has an order.
	listAfter string
}

type column struct {
	ir.Output
	mapping
	field, jsonName string
	parameter       string // for a column of the key
}

type enum struct {
	ir.Type
	name      string
	constants []string
}

// viewFamily lists what a view declares in the package.
func viewFamily(name string) []string {
	return []string{name, name + "Row", "List" + name, "Get" + name}
}

func newPackage(program *ir.Program) *goPackage {
	names := make([]ir.Name, len(program.Views))
	for i, v := range program.Views {
		names[i] = v.Name
	}
	declared := newScope("All", "DBTX")
	identifiers, files := declared.grant(qualifiedWishes(names), viewFamily), fileNames(names)

	p := &goPackage{enums: nameEnums(program, declared)}
	enumNames := map[ir.Name]string{}
	for _, e := range p.enums {
		enumNames[e.Name] = e.name
	}
	for i, source := range program.Views {
		v := &view{View: source, name: identifiers[i], file: files[i]}
		v.nameColumns(enumNames)
		v.nameKey()
		p.views = append(p.views, v)
	}
	p.namePaging(declared)
	return p
}

// namePaging comes after all other names, so that a view called sales_after keeps ListSalesAfter beside one called sales.
func (p *goPackage) namePaging(declared scope) {
	var paged []*view
	var wishes []wish
	for _, v := range p.views {
		if len(v.key) > 0 && !slices.ContainsFunc(v.key, func(c *column) bool { return !c.Type.Sortable }) {
			paged = append(paged, v)
			wishes = append(wishes, wish{sql: v.Name.String(), identifier: "List" + v.name + "After"})
		}
	}
	for i, name := range declared.grant(wishes, alone) {
		paged[i].listAfter = name
	}
}

// nameEnums names the enums that columns have, sorted by name.
func nameEnums(program *ir.Program, declared scope) []*enum {
	used := map[ir.Name]ir.Type{}
	for _, v := range program.Views {
		for _, output := range v.Target.Columns {
			if t := element(output.Type); t.Kind == ir.EnumType {
				used[t.Name] = t
			}
		}
	}
	names := slices.SortedFunc(maps.Keys(used), func(a, b ir.Name) int { return cmp.Compare(a.String(), b.String()) })
	var enums []*enum
	for i, identifier := range declared.grant(qualifiedWishes(names), alone) {
		enums = append(enums, &enum{Type: used[names[i]], name: identifier})
	}
	for _, e := range enums {
		wishes := make([]wish, len(e.Labels))
		for i, label := range e.Labels {
			wishes[i] = wish{sql: label, identifier: e.name + cmp.Or(camel(words(label)), "Value")}
		}
		e.constants = declared.grant(wishes, alone)
	}
	return enums
}

func (v *view) nameColumns(enums map[ir.Name]string) {
	var fields, jsonNames []wish
	for _, output := range v.Target.Columns {
		v.columns = append(v.columns, &column{Output: output, mapping: mapType(output.Type, enums)})
		field := wish{sql: output.Name, identifier: exported(output.Name)}
		fields = append(fields, field)
		if isJSONName(output.Name) {
			field.identifier = output.Name
		}
		jsonNames = append(jsonNames, field)
	}
	for i, name := range (scope{}).grant(fields, alone) {
		v.columns[i].field = name
	}
	for i, name := range (scope{}).grant(jsonNames, alone) {
		v.columns[i].jsonName = name
	}
}

func (v *view) nameKey() {
	if !v.Target.Keyed {
		return
	}
	var wishes []wish
	for _, i := range v.Target.Key {
		v.key = append(v.key, v.columns[i])
		wishes = append(wishes, wish{sql: v.columns[i].Name, identifier: parameter(v.columns[i].Name)})
	}
	inBody := newScope("ctx", "db", "rows", "err", "pgx", "pgtype", "asText", "get"+v.name, "scan"+v.name)
	for i, name := range inBody.grant(wishes, alone) {
		v.key[i].parameter = name
	}
}

func (p *goPackage) encodesKeys() bool {
	return slices.ContainsFunc(p.views, func(v *view) bool {
		return slices.ContainsFunc(v.key, func(c *column) bool { return c.encodeAs != "" })
	})
}
