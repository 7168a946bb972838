package storage

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

func joinKey(p *ir.Product, side *ir.Side) []*ir.Column {
	keys, _ := side.Gives()
	return keys[:p.On]
}

func other(p *ir.Product, side *ir.Side) *ir.Side {
	if side == p.A {
		return p.B
	}
	return p.A
}

func isKeyless(p *ir.Product) bool {
	return p.On == 1 && !slices.ContainsFunc(p.B.Feeds, func(feed ir.Feed) bool { return !ir.Equal(feed.Keys[0], scalar.True) }) &&
		!slices.ContainsFunc(p.A.Feeds, func(feed ir.Feed) bool { return !ir.Equal(feed.Keys[0], scalar.True) })
}

func isInner(p *ir.Product) bool { return p.NoA == nil && p.NoB == nil && !p.Semi && !p.Anti }

func (c *chooser) product(p *ir.Product) {
	if isKeyless(p) {
		c.keyless(p)
		return
	}
	if p.Semi || p.Anti {
		// Whether a key has any row is all that is asked of B, and the first tells.
		if p.WitnessB = c.witness(p, p.B); p.WitnessB != nil {
			p.B.LookedUp = true
		}
	}
	for _, side := range ir.Sides(p) {
		if !side.LookedUp && (c.overruled(side) || !c.sumsMany(p, side)) {
			c.lookUp(side, nil, equal(joinKey(p, side)))
		}
	}
	if p.NoA != nil && p.A.LookedUp {
		p.WitnessA = c.witness(p, p.A)
	}
	if p.NoB != nil && p.B.LookedUp {
		p.WitnessB = c.witness(p, p.B)
	}
}

// sumsMany reports whether a side has a few cells for each join key, however many rows have that key.
// One tenant may own most of a table, so such a side is always stored.
func (c *chooser) sumsMany(p *ir.Product, side *ir.Side) bool {
	return !c.repeats(side, joinKey(p, side)) && !slices.ContainsFunc(side.Keys[p.On:], func(key ir.Key) bool { return !key.Result.Few() })
}

// witness returns the lookup of a first row for each join key, where reading all of them could take long.
func (c *chooser) witness(p *ir.Product, side *ir.Side) *ir.Lookup {
	r := equal(joinKey(p, side))
	r.prefix = true
	if len(p.Residual) > 0 || side.Source() == nil || c.repeats(side, joinKey(p, side)) || !c.canCut(side, r) {
		return nil
	}
	return c.keep(c.inSource(side, r))
}

// keyless chooses for a product in which every cell meets every other.
func (c *chooser) keyless(p *ir.Product) {
	for _, side := range ir.Sides(p) {
		if c.repeats(side, nil) || !c.repeats(other(p, side), nil) {
			continue
		}
		// This side meets a single row, and is read only when that changes.
		r := request{}
		if p.Band = band(p, side); p.Band != nil {
			r = between(p.Band.Key, p.Band.Bound.Type())
		}
		if !c.lookUp(side, nil, r) && p.Band != nil {
			side.Lookup = c.keep(&ir.Lookup{Of: side, By: r.by, Match: r.match})
		}
		return
	}
}

var passesAbove = map[string]bool{">": true, ">=": true, "<": false, "<=": false}

// band returns the first condition of an inner product that compares a key of side with a value of the other.
func band(p *ir.Product, side *ir.Side) *ir.Band {
	ours, _ := side.Gives()
	theirs, _ := other(p, side).Gives()
	outside := scalar.SetOf(theirs...)
	for at, condition := range p.Residual {
		op, isOp := condition.(*ir.Op)
		if !isOp || !isInner(p) || !scalar.IsComparison(op) {
			continue
		}
		above, ordered := passesAbove[op.Operator.Name]
		for i, operand := range op.Args {
			key, bound := ir.Plain(operand), op.Args[1-i]
			if cast, isCast := operand.(*ir.Cast); isCast && scalar.IsInteger(cast.Args[0].Type()) && cast.Result.Is("numeric") && len(cast.Result.Modifiers) == 0 {
				key = ir.Plain(cast.Args[0])
			}
			if !ordered || !slices.Contains(ours, key) || !outside.Owns(bound) || !isRanged(key.Result) || !isRanged(bound.Type()) {
				continue
			}
			rest := slices.Concat(p.Residual[:at], p.Residual[at+1:], scalar.Exprs(p.Keys))
			for _, item := range p.Computed {
				rest = append(rest, item.Expr)
			}
			_, sums := other(p, side).Gives()
			return &ir.Band{Side: side, Key: key, Bound: bound, Above: above == (i == 0), Cancels: len(sums) == 0 && !outside.ReadBy(rest...)}
		}
	}
	return nil
}

func isRanged(t ir.Type) bool {
	return scalar.IsInteger(t) || t.Is("numeric", "float4", "float8", "date", "time", "timestamp", "timestamptz", "interval", "money")
}
