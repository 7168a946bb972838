package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// repeats holds the relations that a plan has in several places, and the feeds of those that have been lowered.
type repeats struct {
	copies map[plan.Rel]rewrite.Copy
	// feeds give the columns of Repeat.Read as their keys. They are nil while their relation is being lowered.
	feeds map[*rewrite.Repeat][]ir.Feed
	// hasRoom is set when the plan is far enough from the limit of reads to read a table again for cost alone.
	hasRoom bool
}

func repeatsIn(root plan.Rel, outputs []*ir.Column) repeats {
	return repeats{rewrite.Repeats(root, outputs), map[*rewrite.Repeat][]ir.Feed{}, len(scansOf(root)) <= rewrite.MaxReads/4}
}

// isPending reports whether r is a copy that has yet to be answered from the shared feeds.
func (s repeats) isPending(r plan.Rel) bool {
	c, ok := s.copies[r]
	feeds, begun := s.feeds[c.Repeat]
	return ok && (!begun || feeds != nil)
}

// repeated answers d from the nodes that all copies of r share. It returns nil if r must be lowered by itself.
func (l *lowerer) repeated(r plan.Rel, d demand) []ir.Feed {
	if !l.repeats.isPending(r) {
		return nil
	}
	c := l.repeats.copies[r]
	if d = d.mapped(c.Same.Apply); !scalar.SetOf(c.Read...).HasAll(ir.Columns(d.exprs()...)) {
		return nil
	}
	if l.repeats.feeds[c.Repeat] == nil {
		l.repeats.feeds[c.Repeat] = nil
		l.repeats.feeds[c.Repeat] = l.lower(c.Rel, demand{keys: scalar.Exprs(c.Read)})
	}
	var feeds []ir.Feed
	for _, shared := range l.repeats.feeds[c.Repeat] {
		values := scalar.Bindings{}
		for i, column := range c.Read {
			values[column] = shared.Keys[i]
		}
		own := d.mapped(values.Apply)
		own.where = slices.Concat(shared.Where, own.where)
		feed := own.feeds(shared.From)[0]
		feed.Expands = shared.Expands
		feeds = append(feeds, feed)
	}
	return feeds
}

// checkRoom refuses the view, once, unless this many more reads of tables fit within the limit.
func (l *lowerer) checkRoom(reads int) bool {
	if l.sourceSides+reads <= rewrite.MaxReads {
		return true
	}
	if !l.refused {
		rewrite.RefuseReads(l.span, l.problems)
	}
	l.refused = true
	return false
}
