package rewrite

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// Repeat is a relation that a reduced plan has in several places, such as a CTE that is read twice.
type Repeat struct {
	// Rel is the copy to keep, and Read lists those of its columns that some copy's readers need.
	Rel  plan.Rel
	Read []*ir.Column

	form    plan.Rel
	columns []*ir.Column
	uses    int
}

// Copy is one place where a Repeat stands.
type Copy struct {
	*Repeat
	// Same maps this copy's columns to those of Rel.
	Same scalar.Bindings
}

// Repeats returns the copies of each relation that is better kept once.
//
// Those are the groups, tops, windows and recursions, whose state does not depend on who reads them. A join is summed and
// filtered for its reader, so one for all would be larger than several: it is shared only to stay within MaxReads.
func Repeats(root plan.Rel, outputs []*ir.Column) map[plan.Rel]Copy {
	copies, reads := repeats(root, outputs, keepsState)
	if reads > MaxReads {
		copies, _ = repeats(root, outputs, func(r plan.Rel) bool {
			_, joins := r.(*plan.Join)
			return joins || keepsState(r)
		})
	}
	return copies
}

func keepsState(r plan.Rel) bool {
	switch r := r.(type) {
	case *plan.Aggregate, *plan.Top, *plan.Recursive:
		return true
	case *plan.Window:
		// A reader's filter on a rank cuts the window short, so the two are shared together or not at all.
		return slices.ContainsFunc(r.Calls, func(item plan.WindowItem) bool {
			return item.Call.Func != ir.Builtin("row_number") && item.Call.Func != ir.Builtin("rank")
		})
	case *plan.Filter:
		below := r.Input
		for p, ok := below.(*plan.Project); ok; p, ok = below.(*plan.Project) {
			below = p.Input
		}
		_, overWindow := below.(*plan.Window)
		return overWindow && !keepsState(below)
	}
	return false
}

// repeats finds the copies among the relations that shared accepts, and counts the reads of tables that remain.
func repeats(root plan.Rel, outputs []*ir.Column, shared func(plan.Rel) bool) (copies map[plan.Rel]Copy, reads int) {
	copies = map[plan.Rel]Copy{}
	bySize, kept := map[int][]*Repeat{}, true
	walkNeeded(root, outputs, func(r plan.Rel, read scalar.Set, descend func()) {
		if _, isScan := r.(*plan.Scan); isScan && kept {
			reads++
		}
		if !shared(r) {
			descend()
			return
		}
		form, columns := formOf(r)
		known := bySize[len(columns)]
		at := slices.IndexFunc(known, func(other *Repeat) bool { return reflect.DeepEqual(other.form, form) })
		if at < 0 {
			at, bySize[len(columns)] = len(known), append(known, &Repeat{Rel: r, form: form, columns: columns})
		}
		repeat := bySize[len(columns)][at]
		copies[r] = repeat.copyWith(columns, read)
		if kept {
			repeat.uses++
		}
		// What lies in a later copy goes with it, but is still walked for the columns that it reads.
		outside := kept
		kept = kept && repeat.Rel == r
		descend()
		kept = outside
	})
	for r, c := range copies {
		if c.uses < 2 {
			delete(copies, r)
		}
	}
	return copies, reads
}

func (r *Repeat) copyWith(columns []*ir.Column, read scalar.Set) Copy {
	c := Copy{r, scalar.Bindings{}}
	for i, column := range columns {
		c.Same[column] = r.columns[i]
		if read[column] && !slices.Contains(r.Read, r.columns[i]) {
			r.Read = append(r.Read, r.columns[i])
		}
	}
	return c
}

// formOf returns r without the names and positions in which its copies differ, and the columns that it makes, in order.
func formOf(r plan.Rel) (form plan.Rel, columns []*ir.Column) {
	numbered := scalar.Bindings{}
	m := plan.Mapper{Expr: numbered.Apply, Column: func(c *ir.Column) *ir.Column {
		anonymous := &ir.Column{Name: strconv.Itoa(len(columns)), Result: c.Result}
		numbered[c], columns = anonymous, append(columns, c)
		return anonymous
	}}
	m.Input = func(r plan.Rel) plan.Rel {
		r = m.Node(r)
		switch r := r.(type) {
		case *plan.Scan:
			r.Span, r.Alias = ir.Span{}, ""
		case *plan.Function:
			r.Span = ir.Span{}
		case *plan.Join:
			r.Span = ir.Span{}
		case *plan.Window:
			r.Span = ir.Span{}
		case *plan.Top:
			r.Span = ir.Span{}
		case *plan.Aggregate:
			r.Span = ir.Span{}
			for i := range r.Calls {
				r.Calls[i].Span = ir.Span{}
			}
		}
		return r
	}
	return m.Input(r), columns
}
