package bind

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// inlining notes the functions that were inlined and what their bodies name, for the install and the audit to watch.
type inlining struct {
	open             int // bodies that are being bound
	functions, calls map[*catalog.Function]bool
	types            map[*catalog.Type]bool
	views            map[*catalog.Relation]bool
}

func newInlining() inlining {
	return inlining{
		functions: map[*catalog.Function]bool{}, calls: map[*catalog.Function]bool{},
		types: map[*catalog.Type]bool{}, views: map[*catalog.Relation]bool{},
	}
}

// begin has what is named noted, until end is called.
func (in *inlining) begin() (end func()) {
	in.open++
	return func() { in.open-- }
}

// note adds an object to one of the sets, if a body names it.
func note[T comparable](in *inlining, set map[T]bool, object T) {
	if in.open > 0 {
		set[object] = true
	}
}

func (in *inlining) result() ir.Inlining {
	return ir.Inlining{
		Functions: listed(in.functions, func(f *catalog.Function) ir.InlinedFunction {
			return ir.InlinedFunction{
				Signature: signatureOf(f), Definition: f.Definition.Text, SearchPath: f.Definition.SearchPath,
				Strict: f.Strict, Settings: slices.Sorted(slices.Values(f.Settings)), OwnPath: f.SearchPath,
			}
		}),
		Calls: listed(in.calls, signatureOf),
		Types: listed(in.types, (*catalog.Type).QualifiedName),
		Views: listed(in.views, (*catalog.Relation).QualifiedName),
	}
}

// listed describes the members of a set, in an order that is the same at every compile.
func listed[T comparable, D any](set map[T]bool, describe func(T) D) []D {
	var list []D
	for member := range set {
		list = append(list, describe(member))
	}
	slices.SortFunc(list, func(a, b D) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return list
}

func signatureOf(f *catalog.Function) ir.Signature {
	signature := ir.Signature{Name: f.QualifiedName()}
	for _, t := range f.Args {
		signature.Args = append(signature.Args, t.QualifiedName())
	}
	return signature
}
