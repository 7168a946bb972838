package estimate

import (
	"maps"
	"math"
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// What is assumed where nothing is known. The first two are the planner's own.
const (
	unknownDistinct    = 200
	unknownSelectivity = 1.0 / 3
	unknownExpansion   = 5
	// correlation discounts the combinations of several keys. Independent keys have them all, and
	// related ones far fewer; erring by this much on the first halves the error on the second.
	correlation = 1.6
)

// relation is the rows that a node gives.
type relation struct {
	rows   float64
	values map[*ir.Column]value
	// reach is how many of its rows change with one row of each source.
	reach map[*ir.Source]float64
}

// value is one column of a relation.
type value struct {
	*lineage
	distinct, width float64
}

// lineage is what stays the same about a value while it is handed from node to node.
type lineage struct {
	// expr computes the value from a row of origin. Both are nil where there is no such row.
	origin *occurrence
	expr   ir.Expr
	// follows lists the sets of values that each decide this one.
	follows [][]*lineage
}

// occurrence is one reading of a table. A self-join has two.
type occurrence struct{ *table }

func lineages(values []value) []*lineage {
	var all []*lineage
	for _, v := range values {
		all = append(all, v.lineage)
	}
	return all
}

// decidedBy reports whether rows that agree in the given values agree in this one.
func (l *lineage) decidedBy(given []*lineage, visiting map[*lineage]bool) bool {
	if slices.Contains(given, l) {
		return true
	}
	if decided, seen := visiting[l]; seen {
		return decided
	}
	visiting[l] = false
	visiting[l] = slices.ContainsFunc(l.follows, func(set []*lineage) bool {
		return !slices.ContainsFunc(set, func(other *lineage) bool { return !other.decidedBy(given, visiting) })
	})
	return visiting[l]
}

// combinations estimates in how many ways so many rows differ in some values.
func combinations(values []value, rows float64) float64 {
	free := slices.Clone(values)
	for i := len(free) - 1; i >= 0; i-- {
		if others := slices.Delete(slices.Clone(free), i, i+1); free[i].distinct <= 1 || free[i].decidedBy(lineages(others), map[*lineage]bool{}) {
			free = others
		}
	}
	most, byOrigin := 1.0, map[*occurrence]float64{}
	for _, v := range free {
		most = max(most, v.distinct)
		byOrigin[v.origin] = max(byOrigin[v.origin], 1) * v.distinct
	}
	if len(free) < 2 {
		return max(1, min(rows, most))
	}
	possible := 1.0
	for origin, product := range byOrigin {
		if origin != nil {
			product = min(product, origin.rows)
		}
		possible = min(possible*product, math.MaxFloat32)
	}
	drawn := -possible * math.Expm1(-rows/possible)
	return max(1, min(rows, max(most, drawn/correlation)))
}

// thinned returns the relation with a share of its rows, chosen without regard to their values.
func (r relation) thinned(share float64) relation {
	share = min(share, 1)
	kept := relation{max(1, r.rows*share), maps.Clone(r.values), r.reach}
	for column, v := range kept.values {
		v.distinct = max(1, min(kept.rows, v.distinct*(1-math.Pow(1-share, max(1, r.rows/v.distinct)))))
		kept.values[column] = v
	}
	return kept
}

func (r relation) of(columns []*ir.Column) []value {
	var values []value
	for _, column := range columns {
		values = append(values, r.value(column))
	}
	return values
}

func (r relation) value(column *ir.Column) value {
	if v, known := r.values[column]; known {
		return v
	}
	return unknown(column.Result, r.rows)
}

// unknown is a value of which only the type is known, and that the given others decide.
func unknown(t ir.Type, rows float64, deciders ...value) value {
	v := value{lineage: &lineage{}, distinct: min(rows, mostValues(t))}
	if v.width, _ = fixedWidth(t); len(deciders) > 0 {
		v.follows = [][]*lineage{lineages(deciders)}
	}
	return v
}

func mostValues(t ir.Type) float64 {
	switch base := t.Base(); {
	case t.Is("bool"):
		return 2
	case base.Kind == ir.EnumType:
		return max(1, float64(len(base.Labels)))
	}
	return math.Inf(1)
}

// scaled returns a reach in which each row has become so many, up to a limit.
func scaled(reach map[*ir.Source]float64, factor, limit float64) map[*ir.Source]float64 {
	result := map[*ir.Source]float64{}
	for source, rows := range reach {
		result[source] = min(limit, rows*factor)
	}
	return result
}

func addReach(sum, more map[*ir.Source]float64) map[*ir.Source]float64 {
	for source, rows := range more {
		sum[source] += rows
	}
	return sum
}
