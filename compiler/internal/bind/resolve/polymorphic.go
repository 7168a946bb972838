package resolve

import (
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
)

// IsPolymorphic reports whether t is anyelement or one of its kin. "any" is not.
func IsPolymorphic(t *catalog.Type) bool {
	return t.Kind == catalog.Pseudo && t.Name != "any" && strings.HasPrefix(t.Name, "any")
}

// family is what the arguments of one call say about anyelement, or about anycompatible.
type family struct {
	elems          []*catalog.Type
	elem, span     *catalog.Type // span is the range type
	nonArray, enum bool
}

// Instance is the meaning of the polymorphic types in one call.
type Instance struct{ exact, compatible family }

// family returns the family of a polymorphic type and its shape there: "array", "range" and so on.
func (in *Instance) family(t *catalog.Type) (*family, string) {
	if shape, ok := strings.CutPrefix(t.Name, "anycompatible"); ok {
		return &in.compatible, shape
	}
	return &in.exact, strings.TrimPrefix(t.Name, "any")
}

// Concrete returns the type that t stands for, or nil if the arguments do not determine it.
func (in *Instance) Concrete(t *catalog.Type) *catalog.Type {
	if !IsPolymorphic(t) {
		return t
	}
	switch f, shape := in.family(t); {
	case f.elem == nil:
		return nil
	case shape == "array":
		return f.elem.Array
	case shape == "range":
		return f.span
	case shape != "multirange":
		return f.elem
	case f.span != nil:
		return f.span.Multirange
	}
	return nil
}

// add notes one argument, and reports whether it has the shape wanted.
func (f *family) add(shape string, actual *catalog.Type) bool {
	f.nonArray = f.nonArray || shape == "nonarray"
	f.enum = f.enum || shape == "enum"
	if IsUnknown(actual) {
		return true
	}
	base := actual.Base()
	switch shape {
	case "array":
		if base.Kind != catalog.Array {
			return false
		}
		actual = base.Elem
	case "multirange":
		return base.Kind == catalog.Multirange && f.add("range", base.Elem)
	case "range":
		if base.Kind != catalog.Range || (f.span != nil && f.span != base) {
			return false
		}
		f.span, actual = base, base.Elem
	}
	f.elems = append(f.elems, actual)
	return true
}

func (f *family) consistent() bool {
	switch {
	case f.elem == nil:
		return !f.enum
	case f.enum && f.elem.Kind != catalog.Enum, f.nonArray && f.elem.Base().Kind == catalog.Array:
		return false
	}
	return f.span == nil || f.span.Elem == f.elem
}

// accepts reports whether arguments of the actual types can be passed to the declared parameters.
func (r Resolver) accepts(actual, declared []*catalog.Type) (*Instance, bool) {
	in := &Instance{}
	for i, want := range declared {
		if IsPolymorphic(want) {
			if f, shape := in.family(want); !f.add(shape, actual[i]) {
				return nil, false
			}
		} else if !r.CanCoerce(actual[i], want, catalog.Implicit) {
			return nil, false
		}
	}
	if len(in.exact.elems) > 0 {
		in.exact.elem = in.exact.elems[0]
	}
	misfit := -1
	if in.compatible.elem = catalog.Builtin("text"); len(in.compatible.elems) > 0 {
		in.compatible.elem, misfit = r.Common(in.compatible.elems)
	}
	return in, misfit < 0 && allSame(in.exact.elems) && in.exact.consistent() && in.compatible.consistent()
}
