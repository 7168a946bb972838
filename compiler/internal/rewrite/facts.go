package rewrite

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// Facts is what keys tell about a relation. Here NULLs count as equal, as in GROUP BY.
type Facts struct {
	// Keyed is set when no two rows agree in Key.
	Keyed bool
	Key   []*ir.Column
	// unique lists other sets of columns in which rows agree only by having a NULL.
	unique       [][]*ir.Column
	dependencies []dependency
}

// dependency says that rows which agree in from also agree in to.
type dependency struct {
	from, to []*ir.Column
	// padded is set if that stays so once an outer join has added rows of NULLs.
	padded bool
}

// Closure returns the columns that these determine.
func (f Facts) Closure(columns []*ir.Column) scalar.Set {
	known := scalar.SetOf(columns...)
	for grew := true; grew; {
		grew = false
		for _, d := range f.dependencies {
			if known.HasAll(d.from) && !known.HasAll(d.to) {
				grew = true
				for _, column := range d.to {
					known[column] = true
				}
			}
		}
	}
	return known
}

// Identifies reports whether no two rows agree in these columns.
func (f Facts) Identifies(columns []*ir.Column) bool {
	return f.Keyed && f.Closure(columns).HasAll(f.Key)
}

// AtMostOneRow reports whether the relation never has two rows.
func (f Facts) AtMostOneRow() bool { return f.Keyed && len(f.Key) == 0 }

func (f *Facts) alike(a, b *ir.Column, padded bool) {
	f.dependencies = append(f.dependencies,
		dependency{[]*ir.Column{a}, []*ir.Column{b}, padded}, dependency{[]*ir.Column{b}, []*ir.Column{a}, padded})
}

// FactsOf derives the facts of a relation.
func FactsOf(r plan.Rel) Facts {
	switch r := r.(type) {
	case *plan.Scan:
		return scanFacts(r)
	case *plan.Values:
		return Facts{Keyed: len(r.Rows) <= 1}
	case *plan.Filter:
		facts := FactsOf(r.Input)
		facts.assume(scalar.Conjuncts(r.Where))
		return facts
	case *plan.Project:
		facts := FactsOf(r.Input)
		for _, item := range r.Items {
			if column, ok := item.Expr.(*ir.Column); ok {
				facts.alike(column, item.Column, true)
			}
		}
		return facts
	case *plan.Window:
		return FactsOf(r.Input)
	case *plan.Top:
		return topFacts(r)
	case *plan.Aggregate:
		facts := Facts{Keyed: true}
		for i, needed := range Essential(r) {
			if needed {
				facts.Key = append(facts.Key, r.Keys[i].Column)
			}
		}
		facts.dependencies = []dependency{{from: facts.Key, to: plan.Columns(r)}}
		return facts
	case *plan.Join:
		return joinFacts(r)
	}
	return Facts{}
}

func scanFacts(scan *plan.Scan) Facts {
	pick := func(indexes []int) []*ir.Column {
		columns := make([]*ir.Column, len(indexes))
		for i, index := range indexes {
			columns[i] = scan.Columns[index]
		}
		return columns
	}
	facts := Facts{Keyed: len(scan.Table.Key) > 0, Key: pick(scan.Table.Key)}
	if facts.Keyed {
		facts.dependencies = []dependency{{facts.Key, scan.Columns, true}}
	}
	for _, unique := range scan.Table.Unique {
		facts.unique = append(facts.unique, pick(unique))
	}
	return facts
}

func topFacts(top *plan.Top) Facts {
	facts := FactsOf(top.Input)
	partition := ir.Columns(top.Partition...)
	limit, fixed := scalar.IntValue(top.Limit)
	if fixed && limit <= 1 && !top.WithTies && slices.EqualFunc(top.Partition, scalar.Exprs(partition), ir.Equal) {
		facts.dependencies = append(facts.dependencies, dependency{from: partition, to: facts.Key})
		facts.Keyed, facts.Key = true, partition
	}
	return facts
}

// Essential tells, for each key of an aggregate, whether it is needed to tell groups apart.
// A short key always counts as needed: an index has room for it.
func Essential(a *plan.Aggregate) []bool {
	facts := FactsOf(a.Input)
	essential := make([]bool, len(a.Keys))
	for i, key := range a.Keys {
		essential[i] = !key.Carried
	}
	for i, key := range slices.Backward(a.Keys) {
		if key.Carried || key.Column.Result.Narrow() || !scalar.Has[*ir.Column](key.Expr) {
			continue
		}
		var others []*ir.Column
		for j, other := range a.Keys {
			if column, ok := other.Expr.(*ir.Column); ok && j != i && essential[j] && column.Result.EqualMeansIdentical() {
				others = append(others, column)
			}
		}
		essential[i] = len(others) == 0 || scalar.Has[*ir.Clock](key.Expr) || !facts.Closure(others).HasAll(ir.Columns(key.Expr))
	}
	return essential
}

// comparedColumn returns the column that an operand of an equality is, if the equality tells its values apart as its own does.
func comparedColumn(operand ir.Expr, key ir.Type) *ir.Column {
	column, ok := ir.Written(operand).(*ir.Column)
	if !ok {
		return nil
	}
	t := column.Result
	switch {
	case scalar.IsInteger(t) && scalar.IsInteger(key), t.Is("text", "varchar") && key.Is("text") && !t.Nondeterministic && !key.Nondeterministic:
		return column
	case t.Bare().String() == key.Bare().String() && t.Collation == key.Collation:
		return column
	}
	return nil
}

func anything(ir.Expr) bool { return true }

// assume adds what holds in rows that pass these conditions.
func (f *Facts) assume(conditions []ir.Expr) {
	for _, condition := range conditions {
		left, right, key, ok := scalar.Equality(condition, scalar.Has[*ir.Column], anything)
		if !ok {
			continue
		}
		switch a, b := comparedColumn(left, key), comparedColumn(right, key); {
		case a != nil && b != nil && a.Result.EqualMeansIdentical() && b.Result.EqualMeansIdentical():
			f.alike(a, b, false)
		case a != nil && a.Result.EqualMeansIdentical() && !scalar.Has[*ir.Column](right):
			f.dependencies = append(f.dependencies, dependency{to: []*ir.Column{a}})
		}
	}
}

// UniqueOn reports whether, for any values of the columns outside r, at most one row of r passes these conditions.
func UniqueOn(r plan.Rel, conditions []ir.Expr) bool { return FactsOf(r).UniqueOn(Made(r), conditions) }

// UniqueOn is the function of that name, for a relation that has these facts and makes these columns.
func (f Facts) UniqueOn(made scalar.Set, conditions []ir.Expr) bool {
	var fixed []*ir.Column
	for _, condition := range conditions {
		if ours, _, key, ok := scalar.Equality(condition, made.Owns, func(e ir.Expr) bool { return !made.ReadBy(e) }); ok {
			if column := comparedColumn(ours, key); column != nil {
				fixed = append(fixed, column)
			}
		}
	}
	return f.Identifies(fixed) || slices.ContainsFunc(f.unique, scalar.SetOf(fixed...).HasAll)
}

// FindChoice returns the first of a join's conditions that is a choice, and its index. That is -1
// if there is none, or if the join's equalities already pick a single row of either input.
func FindChoice(one, many plan.Rel, conditions []ir.Expr) (scalar.Choice, int) {
	if !slices.ContainsFunc(conditions, scalar.MayBeChoice) {
		return scalar.Choice{}, -1
	}
	ofOne, ofMany := Made(one), Made(many)
	keys := slices.DeleteFunc(slices.Clone(conditions), func(e ir.Expr) bool {
		_, _, _, isKey := scalar.Equality(e, ofOne.Owns, ofMany.Owns)
		return !isKey
	})
	for i, condition := range conditions {
		if choice, ok := scalar.ChoiceOf(condition, ofOne, ofMany); ok && !UniqueOn(one, keys) && !UniqueOn(many, keys) {
			return choice, i
		}
	}
	return scalar.Choice{}, -1
}

func joinFacts(j *plan.Join) Facts {
	if j.Kind == plan.Semi || j.Kind == plan.Anti {
		return FactsOf(j.Left)
	}
	left, right, on := FactsOf(j.Left), FactsOf(j.Right), scalar.Conjuncts(j.On)
	if function, ok := j.Right.(*plan.Function); ok && function.Ordinality != nil {
		return Facts{Keyed: left.Keyed, Key: append(slices.Clone(left.Key), function.Ordinality), dependencies: left.dependencies}
	}
	facts := Facts{Keyed: left.Keyed && right.Keyed && j.Kind != plan.Full, Key: slices.Concat(left.Key, right.Key)}
	toOne := right.UniqueOn(Made(j.Right), on)
	switch {
	case j.Kind != plan.Full && toOne:
		facts.Keyed, facts.Key, facts.unique = left.Keyed, left.Key, left.unique
	case j.Kind == plan.Inner && left.UniqueOn(Made(j.Left), on):
		facts.Keyed, facts.Key, facts.unique = right.Keyed, right.Key, right.unique
	}
	unpadded := func(d dependency) bool { return !d.padded }
	if j.Kind == plan.Full {
		left.dependencies = slices.DeleteFunc(left.dependencies, unpadded)
	}
	if j.Kind != plan.Inner {
		right.dependencies = slices.DeleteFunc(right.dependencies, unpadded)
	}
	facts.dependencies = slices.Concat(left.dependencies, right.dependencies)
	if j.Kind == plan.Inner {
		facts.assume(on)
	}
	if made := Made(j.Right); j.Kind != plan.Full && toOne {
		// What ON reads of the left row picks the right row.
		picks := slices.DeleteFunc(ir.Columns(on...), func(c *ir.Column) bool { return made[c] })
		if !slices.ContainsFunc(picks, func(c *ir.Column) bool { return !c.Result.EqualMeansIdentical() }) {
			facts.dependencies = append(facts.dependencies, dependency{from: picks, to: plan.Columns(j.Right)})
		}
	}
	return facts
}
