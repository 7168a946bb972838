// Package resolve holds PostgreSQL's rules of type conversion: which casts
// exist, which overload a call means, and which type several values share.
package resolve

import "github.com/trellisc/trellisc/compiler/internal/catalog"

// Resolver applies the rules to one catalog under one search path.
type Resolver struct {
	Catalog *catalog.Catalog
	Path    []string
}

// Method is the way a conversion works.
type Method int

// The methods of conversion.
const (
	Impossible Method = iota
	Relabel           // the value is unchanged
	ByFunction
	ByText // through the types' output and input functions
)

// Conversion says how one type becomes another.
type Conversion struct {
	Method   Method
	Function *catalog.Function
	// From and To are the types that Method applies to: the elements, between arrays.
	From, To *catalog.Type
}

// Is reports whether t is the built-in type of that name.
func Is(t *catalog.Type, name string) bool {
	return t != nil && t.Name == name && t.Schema.IsBuiltin()
}

// IsUnknown reports whether t is the type of a literal that nothing has typed yet.
func IsUnknown(t *catalog.Type) bool { return Is(t, "unknown") }

// Convert finds the conversion between two types that context admits.
func (r Resolver) Convert(from, to *catalog.Type, context catalog.CastContext) Conversion {
	from, to = from.Base(), to.Base()
	found := Conversion{From: from, To: to}
	if from == to {
		found.Method = Relabel
		return found
	}
	if cast := r.Catalog.Cast(from, to); cast != nil {
		switch {
		case cast.Context > context:
		case cast.Function != nil:
			found.Method, found.Function = ByFunction, cast.Function
		case cast.InOut:
			found.Method = ByText
		default:
			found.Method = Relabel
		}
		return found
	}
	if from.Kind == catalog.Array && to.Kind == catalog.Array {
		return r.Convert(from.Elem, to.Elem, context)
	}
	if (context >= catalog.Assignment && to.Category == catalog.StringCategory) ||
		(context == catalog.Explicit && from.Category == catalog.StringCategory) {
		found.Method = ByText
	}
	return found
}

// CanCoerce reports whether a value of type from is accepted where to is wanted. To is not polymorphic.
func (r Resolver) CanCoerce(from, to *catalog.Type, context catalog.CastContext) bool {
	switch {
	case from == to, IsUnknown(from), Is(to, "any"):
		return true
	case Is(from, "record") && isComposite(to), Is(to, "record") && isComposite(from):
		return true
	case Is(to, "_record") && from.Kind == catalog.Array && isComposite(from.Elem):
		return true
	}
	return r.Convert(from, to, context).Method != Impossible
}

func isComposite(t *catalog.Type) bool { return t.Base().Kind == catalog.Composite }

// Common returns the type that values of the given types share, as in UNION or
// CASE. If there is none it returns the type so far and the index of the misfit, which is otherwise -1.
func (r Resolver) Common(types []*catalog.Type) (common *catalog.Type, misfit int) {
	if allSame(types) && !IsUnknown(types[0]) {
		return types[0], -1
	}
	for i, t := range types {
		switch t = t.Base(); {
		case IsUnknown(t) || t == common:
		case common == nil:
			common = t
		case t.Category != common.Category:
			return common, i
		case !common.Preferred && r.CanCoerce(common, t, catalog.Implicit) && !r.CanCoerce(t, common, catalog.Implicit):
			common = t
		}
	}
	if common == nil {
		return catalog.Builtin("text"), -1
	}
	for i, t := range types {
		if !r.CanCoerce(t, common, catalog.Implicit) {
			return common, i
		}
	}
	return common, -1
}

func allSame(types []*catalog.Type) bool {
	for _, t := range types {
		if t != types[0] {
			return false
		}
	}
	return true
}
