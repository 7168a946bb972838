package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// operand is a side of a product under construction.
type operand struct {
	*cells
	input
	// preserved sides keep their unmatched rows, and padded ones stand as NULLs beside the other's.
	preserved, padded bool
	// gates are conditions of ON that a preserved row must pass to match at all.
	gates []ir.Expr
	// wary is set when a condition that is applied after the join may be what keeps this side's expressions from failing.
	wary bool
	// waryOfText says the same of a condition on the other side, for expressions that parse text.
	waryOfText bool
}

// joining is a product under construction.
type joining struct {
	*ir.Product
	a, b *operand
}

// product answers a demand on the join of two inputs.
func (l *lowerer) product(left, right input, kind plan.JoinKind, on []ir.Expr, d demand) []ir.Feed {
	outer := kind == plan.Left || kind == plan.Full
	a := &operand{cells: newCells(), input: left, preserved: outer || kind == plan.Anti, padded: kind == plan.Full}
	b := &operand{cells: newCells(), input: right, preserved: kind == plan.Full, padded: outer}
	j := joining{&ir.Product{Semi: kind == plan.Semi, Anti: kind == plan.Anti}, a, b}

	keys, residual := j.distribute(on)
	after := j.filter(d.where)
	if kind == plan.Inner {
		// What cannot fail may be tested on pairs that come and go within one page, and keeps them from being handed on.
		safe := func(e ir.Expr) bool { return timeless(e) && !scalar.CanFail(e) }
		after = slices.DeleteFunc(slices.Clone(residual), safe)
		residual = slices.DeleteFunc(residual, func(e ir.Expr) bool { return !safe(e) })
	}
	pairwise := len(after) > 0 || (kind == plan.Inner && len(residual) > 0)
	a.waryOfText, b.waryOfText = pairwise || len(b.where) > 0 || b.filtered || j.Semi || j.Anti, pairwise || len(a.where) > 0 || a.filtered
	j.addKeys(keys)
	j.Residual = scalar.Map(residual, j.hoistResidual)

	above := demand{where: scalar.Map(after, j.hoistWhole)}
	for i, e := range d.keys {
		if greatest, isEnd := d.ends[i]; isEnd && j.pick(e) != nil && movable(e, true) {
			above.keys = append(above.keys, j.pick(e).end(e, greatest))
		} else {
			above.keys = append(above.keys, j.hoistWhole(e))
		}
	}
	for _, p := range d.partials {
		above.partials = append(above.partials, j.split(p))
	}
	same := scalar.Bindings{}
	j.A, j.B = l.operand(a, same), l.operand(b, same)
	above = above.mapped(same.Apply)
	j.NoA, j.NoB = j.unmatched(a, ir.Columns(above.exprs()...)), j.unmatched(b, ir.Columns(above.exprs()...))
	above = above.mapped(j.compute)
	j.Keys = slices.DeleteFunc(ir.Columns(above.exprs()...), j.isComputed)

	j.Labelled = l.label("join_" + right.name)
	l.add(j.Product)
	return above.feeds(j.Product)
}

// operand lowers a side. It notes in same the keys that turn out to repeat another.
func (l *lowerer) operand(o *operand, same scalar.Bindings) *ir.Side {
	feeds := o.withoutRepeatedEnds(o.lower(o.demand), same)
	if _, direct := feeds[0].From.(*ir.Source); direct && len(feeds) == 1 {
		return l.connect(o.side, feeds, o.name, o.name+"_by_"+o.side.Keys[0].Name)
	}
	return l.connect(o.side, feeds, o.name+"_by_"+o.side.Keys[0].Name)
}

// compute has the product evaluate the parts of e that read both sides and a value that may be wide.
// A document that many rows each take a field of is then not copied for each.
func (j joining) compute(e ir.Expr) ir.Expr {
	ofA, _ := j.A.Gives()
	inA := func(c *ir.Column) bool { return slices.Contains(ofA, c) }
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		read := ir.Columns(part)
		both := slices.ContainsFunc(read, inA) && !scalar.SetOf(ofA...).HasAll(read)
		wide := slices.ContainsFunc(read, func(c *ir.Column) bool { return !c.Result.Short() && !c.Result.Is("numeric") })
		if !both || !wide || !timeless(part) || !movable(part, false) || grows(part) {
			return nil
		}
		at := slices.IndexFunc(j.Computed, func(item ir.Item) bool { return ir.Equal(item.Expr, part) })
		if at < 0 {
			at, j.Computed = len(j.Computed), append(j.Computed, ir.Item{Column: columnFor(part), Expr: part})
		}
		return j.Computed[at].Column
	})
}

// grows reports whether e puts values together, and so is no smaller than they are.
func grows(e ir.Expr) bool {
	switch e := e.(type) {
	case *ir.Row:
		return true
	case *ir.Form:
		return e.Kind == ir.Array
	}
	return false
}

func (j joining) isComputed(column *ir.Column) bool {
	return slices.ContainsFunc(j.Computed, func(item ir.Item) bool { return item.Column == column })
}

// owner returns the side whose columns are all that e reads, or nil.
func (j joining) owner(e ir.Expr) *operand {
	for _, o := range []*operand{j.a, j.b} {
		if o.columns.Owns(e) {
			return o
		}
	}
	return nil
}

// distribute gives the one-side conditions of ON to their sides, and returns the others.
func (j joining) distribute(on []ir.Expr) (keys, residual []ir.Expr) {
	for _, condition := range on {
		o := j.owner(condition)
		if !scalar.Has[*ir.Column](condition) {
			o = j.b
		}
		_, _, _, isKey := scalar.Equality(condition, j.a.columns.Owns, j.b.columns.Owns)
		switch {
		case o != nil && o.preserved:
			o.gates = append(o.gates, condition)
		case o != nil:
			o.where = append(o.where, condition)
		case isKey:
			keys = append(keys, condition)
		default:
			residual = append(residual, condition)
		}
	}
	return keys, residual
}

// filter gives the conditions that follow an outer join to the side that is never padded, and returns the others.
func (j joining) filter(where []ir.Expr) (after []ir.Expr) {
	for _, condition := range where {
		o := j.owner(condition)
		if o != nil && !o.padded {
			o.where = append(o.where, condition)
			continue
		}
		if o != nil {
			o.wary = true
		}
		after = append(after, condition)
	}
	return after
}

// addKeys makes the join key lead both sides. A row that fails a gate gets a NULL key, which joins nothing.
func (j joining) addKeys(equalities []ir.Expr) {
	for _, equality := range equalities {
		ofA, ofB, key, _ := scalar.Equality(equality, j.a.columns.Owns, j.b.columns.Owns)
		j.a.addJoinKey(scalar.KeyOf(ofA, key))
		j.b.addJoinKey(scalar.KeyOf(ofB, key))
	}
	if len(equalities) == 0 {
		j.a.addJoinKey(scalar.True)
		j.b.addJoinKey(scalar.True)
	}
	j.On = len(j.a.keys)
}

func (o *operand) addJoinKey(e ir.Expr) {
	column := columnFor(e)
	if !scalar.Has[*ir.Column](e) {
		column.Name = "all"
	} else if !o.preserved {
		present := scalar.Present(e)
		if scalar.CanFail(e) {
			present = scalar.Guarded(o.where, present)
		}
		o.where = append(slices.Clone(o.where), present)
	}
	o.addKey(column, scalar.Guarded(o.gates, e), true)
}

// accepts reports whether e, which reads only this side, may be evaluated before the join.
func (o *operand) accepts(e ir.Expr) bool {
	if scalar.CanFail(e) && (o.wary || (o.waryOfText && scalar.ParsesText(e))) {
		return false
	}
	// U must be a constant that can be computed whether or not any row is unmatched.
	return !o.padded || scalar.IsNullWhen(e, o.columns) || (!scalar.CanFail(e) && !scalar.Has[*ir.Clock](e))
}

func (j joining) pick(e ir.Expr) *cells {
	if o := j.owner(e); o != nil && o.accepts(e) {
		return o.cells
	}
	return nil
}

func (j joining) hoistWhole(e ir.Expr) ir.Expr { return hoist(e, true, j.pick) }

// hoistResidual also hands the time to side a, since a product itself has no clock.
func (j joining) hoistResidual(e ir.Expr) ir.Expr {
	return ir.Rewrite(hoist(e, false, j.pick), func(part ir.Expr) ir.Expr {
		if isReading(part) {
			return j.a.key(part)
		}
		return nil
	})
}

// split makes a partial the product of one partial of each side. Where its pieces
// read both sides, their inputs become keys and it is summed after the join.
func (j joining) split(p partial) partial {
	if !j.separable(p) {
		return p.mapped(func(e ir.Expr) ir.Expr { return hoist(e, false, j.pick) })
	}
	pair := ir.Pair{A: j.a.partial(p.only(j.a.columns.Owns)), B: j.b.partial(p.only(j.b.columns.Owns))}
	rest := p.only(func(e ir.Expr) bool { return j.owner(e) == nil })
	if pair.A == nil && pair.B == nil {
		return rest
	}
	at := slices.IndexFunc(j.Partials, func(known ir.Pair) bool { return known.A == pair.A && known.B == pair.B })
	if at < 0 {
		pair.Column = p.only(func(e ir.Expr) bool { return j.owner(e) != nil }).column()
		at, j.Partials = len(j.Partials), append(j.Partials, pair)
	}
	rest.Of = j.Partials[at].Column
	return rest
}

func (j joining) separable(p partial) bool {
	for _, piece := range p.pieces() {
		if !scalar.Has[*ir.Column](piece) {
			continue
		}
		o := j.owner(piece)
		if o == nil || (!o.accepts(piece) && !o.acceptsCondition(p, piece)) {
			return false
		}
		guardedElsewhere := slices.ContainsFunc(p.Where[:p.guards], func(guard ir.Expr) bool { return j.owner(guard) != o })
		if guardedElsewhere && scalar.CanFail(piece) {
			return false
		}
	}
	return true
}

// acceptsCondition is accepts for a piece of a partial that a row of NULLs adds nothing to, so that U needs no value for it.
func (o *operand) acceptsCondition(p partial, piece ir.Expr) bool {
	unpadded := *o
	unpadded.padded = false
	return o.skipsNulls(p.only(o.columns.Owns)) && unpadded.accepts(piece)
}

func (o *operand) skipsNulls(p partial) bool {
	return slices.ContainsFunc(p.Where, func(e ir.Expr) bool { return scalar.Rejects(e, o.columns) }) ||
		slices.ContainsFunc(p.Factors, func(e ir.Expr) bool { return scalar.IsNullWhen(e, o.columns) })
}

// unmatched returns U: what the side's keys and partials come to for one row of NULLs.
func (j joining) unmatched(o *operand, read []*ir.Column) ir.Unmatched {
	if !o.padded {
		return nil
	}
	nulled := func(e ir.Expr) ir.Expr {
		return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
			if _, ok := part.(*ir.Column); ok {
				return scalar.Null(part.Type().Bare())
			}
			return nil
		})
	}
	u := ir.Unmatched{}
	for i, key := range o.side.Keys {
		if slices.Contains(read, key.Column) && !scalar.IsNullWhen(o.keys[i], o.columns) {
			u[key.Column] = nulled(o.keys[i])
		}
	}
	for i, p := range o.partials {
		if o.skipsNulls(p) {
			continue
		}
		column, value := o.side.Partials[i], scalar.Int(1)
		for at, factor := range p.Factors {
			if factor = scalar.Cast(factor, ir.Numeric); at > 0 {
				factor = scalar.Operator("*", ir.Numeric, value, factor)
			}
			value = factor
		}
		u[column] = nulled(scalar.Guarded(p.Where, value))
	}
	return u
}
