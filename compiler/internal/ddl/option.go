package ddl

import (
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// Options is a list of name = value pairs, as in WITH (…) or CREATE AGGREGATE.
type Options []*pg.Node

// Find returns the last option with one of the names, or nil.
func (o Options) Find(names ...string) *pg.DefElem {
	var found *pg.DefElem
	for _, node := range o {
		for _, name := range names {
			if node.GetDefElem().GetDefname() == name {
				found = node.GetDefElem()
			}
		}
	}
	return found
}

// Bool returns the value of a boolean option. One that is given no value is true.
func (o Options) Bool(name string, absent bool) bool {
	option := o.Find(name)
	if option == nil {
		return absent
	}
	value, _ := ParseBool(o.name(name).Name)
	return value || option.Arg == nil
}

// name returns the value of an option as a name, however the grammar took it.
func (o Options) name(names ...string) ir.Name {
	switch value := o.Find(names...).GetArg().GetNode().(type) {
	case *pg.Node_TypeName:
		return catalog.NameOf(value.TypeName.Names)
	case *pg.Node_List:
		return catalog.NameOf(value.List.Items)
	case *pg.Node_String_:
		return ir.Name{Name: value.String_.Sval}
	case *pg.Node_Integer:
		return ir.Name{Name: strconv.Itoa(int(value.Integer.Ival))}
	case *pg.Node_Boolean:
		return ir.Name{Name: strconv.FormatBool(value.Boolean.Boolval)}
	}
	return ir.Name{}
}

// typeName returns the value of an option as a type, or nil.
func (o Options) typeName(names ...string) *pg.TypeName {
	value := o.Find(names...).GetArg()
	if value.GetString_() != nil {
		return &pg.TypeName{Names: []*pg.Node{value}}
	}
	return value.GetTypeName()
}
