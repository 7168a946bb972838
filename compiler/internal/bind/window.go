package bind

import (
	"fmt"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// The bits of WindowDef.FrameOptions.
const (
	frameWritten = 1 << iota
	frameRange
	frameRows
	frameGroups
	_ // BETWEEN
	startUnboundedPreceding
	_ // an end cannot be unbounded preceding
	_ // nor a start unbounded following
	endUnboundedFollowing
	_ // starts at the current row
	_ // ends there
	startOffsetPreceding
	endOffsetPreceding
	startOffsetFollowing
	endOffsetFollowing
	excludeCurrentRow
	excludeGroup
	excludeTies
)

// defineWindows notes the windows of a WINDOW clause. They are bound where they are used.
func (s *scope) defineWindows(nodes []*pg.Node) {
	for _, n := range nodes {
		def := n.GetWindowDef()
		if s.level.windows[def.Name] != nil {
			s.invalid(def, "window "+ir.QuoteIdent(def.Name)+" is already defined", "")
		}
		s.level.windows[def.Name] = s.completeWindow(def)
	}
}

func (s *scope) namedWindow(at node, name string) *pg.WindowDef {
	if def := s.level.windows[name]; def != nil {
		return def
	}
	s.invalid(at, "window "+ir.QuoteIdent(name)+" does not exist", suggest(name, slices.Collect(maps.Keys(s.level.windows))))
	return &pg.WindowDef{}
}

// completeWindow adds to def what it takes from the window that it builds on.
func (s *scope) completeWindow(def *pg.WindowDef) *pg.WindowDef {
	if def.Refname == "" {
		return def
	}
	base := s.namedWindow(def, def.Refname)
	if len(def.PartitionClause) > 0 || (len(def.OrderClause) > 0 && len(base.OrderClause) > 0) || base.FrameOptions&frameWritten != 0 {
		s.invalid(def, "a window cannot override the PARTITION BY, ORDER BY or frame of window "+ir.QuoteIdent(def.Refname), "")
	}
	return &pg.WindowDef{
		PartitionClause: base.PartitionClause, OrderClause: slices.Concat(base.OrderClause, def.OrderClause),
		FrameOptions: def.FrameOptions, StartOffset: def.StartOffset, EndOffset: def.EndOffset, Location: def.Location,
	}
}

func (s *scope) windowCall(written *pg.FuncCall) value {
	if !s.clause.windows {
		return s.invalid(written, "window functions are not allowed in "+s.clause.name, "compute it in a subquery in FROM")
	}
	name := catalog.NameOf(written.Funcname)
	inside := s.in(clause{name: "a window function or its window", aggregates: true})
	args := inside.arguments(written)
	call := inside.window(written.Over)
	call.Filter = s.aggregateFilter(written)
	if anyBad(args.values) {
		s.checkName(written, name)
		return poison(written)
	}
	if written.AggWithinGroup || written.AggDistinct || len(written.AggOrder) > 0 {
		return s.invalid(written, "a window function takes no DISTINCT, ORDER BY or WITHIN GROUP", "")
	}
	match, err := s.resolveCall(name, args)
	if !s.found(written, name, args, err) || !s.checkWindowCall(written, match.Function, args) {
		return poison(written)
	}
	values, t := s.aggregateArguments(written, match, args.values, len(args.values))
	if t.Type == nil {
		return poison(written)
	}
	call.Func, call.Args = match.Function.QualifiedName(), exprsOf(values)
	return s.windowed(written, call, t)
}

// inheritWindowOrder gives the order of the one subquery in FROM to the calls
// that have none, and see only the sequence of rows: neither peers nor the frame.
func (l *level) inheritWindowOrder() {
	for _, p := range l.created {
		if call := p.window; call != nil && len(call.Order) == 0 && call.Frame == nil && call.Func.Schema == ir.CatalogSchema &&
			slices.Contains([]string{"row_number", "lag", "lead", "ntile"}, call.Func.Name) {
			call.Order = l.inputOrder()
		}
	}
}

func (s *scope) checkWindowCall(written *pg.FuncCall, f *catalog.Function, args arguments) bool {
	switch name := ir.QuoteIdent(f.Name); {
	case f.Kind != catalog.WindowFunction && f.Kind != catalog.Aggregate:
		s.invalid(written, name+" is not a window function or a plain aggregate, so it takes no OVER", "")
	case f.Kind == catalog.WindowFunction && written.AggFilter != nil:
		s.invalid(written, name+" is not an aggregate, so it takes no FILTER", "")
	case f.Kind == catalog.Aggregate && len(args.values) == 0 && !written.AggStar:
		s.invalid(written, "an aggregate without arguments is called as "+name+"(*)", "")
	case args.names != nil || args.variadic:
		s.unsupported(written, "named and VARIADIC arguments of a window function are not supported", "pass them one by one, by position")
	default:
		return true
	}
	return false
}

// windowed returns the column of a window call, which equal calls share.
func (s *scope) windowed(at node, call ir.WindowCall, t typ) value {
	for _, p := range s.level.created {
		if other := p.window; other != nil && other.Func == call.Func && sameExprs(other.Args, call.Args) && ir.Equal(other.Filter, call.Filter) &&
			sameExprs(other.Partition, call.Partition) && sameOrder(other.Order, call.Order) && sameFrame(other.Frame, call.Frame) {
			return p.result
		}
	}
	result := s.newColumn(at, call.Func.Name, "", t)
	s.clocked[result.column()] = slices.ContainsFunc(call.Args, s.overClock)
	return s.level.postpone(&pending{result: result.value, span: s.origin.span(at), window: &call})
}

func sameFrame(a, b *ir.Frame) bool {
	if a == nil || b == nil {
		return a == b
	}
	same := func(a, b ir.FrameBound) bool { return a.Direction == b.Direction && ir.Equal(a.Offset, b.Offset) }
	return a.Mode == b.Mode && a.Exclude == b.Exclude && same(a.Start, b.Start) && same(a.End, b.End)
}

func windowInputs(call *ir.WindowCall) []ir.Expr {
	return slices.Concat(call.Args, call.Partition, orderExprs(call.Order), []ir.Expr{call.Filter})
}

// window binds what follows OVER.
func (s *scope) window(def *pg.WindowDef) ir.WindowCall {
	if def.Name != "" {
		def = s.namedWindow(def, def.Name)
	}
	def = s.completeWindow(def)
	var call ir.WindowCall
	for _, v := range s.exprs(def.PartitionClause) {
		v = s.typed(v)
		s.requireEquality(v, "PARTITION BY")
		call.Partition = append(call.Partition, v.expr)
	}
	var keys []value
	if call.Order, keys = s.sortKeys(def.OrderClause); def.FrameOptions&frameWritten != 0 {
		call.Frame = s.in(clause{name: "a window's frame"}).frame(def, keys)
	}
	return call
}

func (s *scope) frame(def *pg.WindowDef, keys []value) *ir.Frame {
	options := def.FrameOptions
	frame := &ir.Frame{
		Mode:    map[int32]ir.FrameMode{frameRange: ir.RangeFrame, frameRows: ir.RowsFrame, frameGroups: ir.GroupsFrame}[options&(frameRange|frameRows|frameGroups)],
		Exclude: map[int32]ir.FrameExclusion{excludeCurrentRow: ir.ExcludeCurrentRow, excludeGroup: ir.ExcludeGroup, excludeTies: ir.ExcludeTies}[options&(excludeCurrentRow|excludeGroup|excludeTies)],
	}
	if frame.Mode == ir.GroupsFrame && len(keys) == 0 {
		s.invalid(def, "a GROUPS frame needs ORDER BY", "")
	}
	bound := func(preceding, following int32, offset *pg.Node) ir.FrameBound {
		b := ir.FrameBound{Direction: ir.CurrentRow}
		switch {
		case options&preceding != 0:
			b.Direction = ir.Preceding
		case options&following != 0:
			b.Direction = ir.Following
		}
		if offset != nil {
			b.Offset = s.frameOffset(offset, frame.Mode, keys).expr
		}
		return b
	}
	frame.Start = bound(startUnboundedPreceding|startOffsetPreceding, startOffsetFollowing, def.StartOffset)
	frame.End = bound(endOffsetPreceding, endUnboundedFollowing|endOffsetFollowing, def.EndOffset)
	return frame
}

func (s *scope) frameOffset(n *pg.Node, mode ir.FrameMode, keys []value) value {
	offset := s.expr(n)
	s.requireConstant(offset, "a frame's offset")
	switch {
	case mode != ir.RangeFrame:
		return s.assign(offset, builtin("int8"), string(mode))
	case len(keys) != 1:
		return s.invalid(n, "a RANGE frame with an offset needs exactly one ORDER BY key", "")
	case offset.bad() || keys[0].bad():
		return poison(n)
	}
	// The in_range functions say which offsets a type takes.
	var chosen *catalog.Function
	key := keys[0].typ.Base()
	for _, f := range s.overloads(ir.Builtin("in_range")) {
		if f.Args[0] == key && s.resolver().CanCoerce(offset.typ.Type, f.Args[2], catalog.Implicit) &&
			(chosen == nil || f.Args[2] == offset.typ.Type || (offset.untyped() && f.Args[2] == key)) {
			chosen = f
		}
	}
	if chosen == nil {
		return s.invalid(n, fmt.Sprintf("a RANGE frame over %s cannot have an offset of type %s", keys[0].typ, offset.typ), "")
	}
	offset = s.coerce(offset, chosen.Args[2])
	s.checkCall(site{at: n, what: "a RANGE frame over " + keys[0].typ.String()}, chosen, []value{keys[0], offset}, ir.Boolean)
	return offset
}
