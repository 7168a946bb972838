package compiler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/bind"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/viewfile"
	"github.com/trellisc/trellisc/ir"
)

// target is a maintained view on its way through binding.
type target struct {
	view *viewfile.View
	// relation is its table. For a live view, named is the plain view over that.
	relation, named *catalog.Relation
	visited         bool
	// kept is nil until the view is lowered, and if it is refused.
	kept *ir.View
	// sound is set once the view is bound, or has failed only by faults of its own.
	sound bool
}

// sorter binds each view after the maintained views that it reads.
type sorter struct {
	*compilation
	targets map[*catalog.Relation]*target
	trail   []*target // the views being visited, each reading the next
	lower   func(*plan.View) *ir.View
}

// bindViews hands each view that binds to lower, which returns nil for one that it refuses.
func (c *compilation) bindViews(views []*viewfile.View, lower func(*plan.View) *ir.View) {
	s := sorter{compilation: c, lower: lower, targets: map[*catalog.Relation]*target{}}
	var targets []*target
	for _, view := range views {
		if t := c.register(view); t != nil {
			s.targets[t.relation], s.targets[t.named] = t, t
			targets = append(targets, t)
		}
	}
	for _, t := range targets {
		s.visit(t)
	}
}

// register puts a view's target into the catalog, or returns nil.
func (c *compilation) register(view *viewfile.View) *target {
	t := &target{view: view, named: c.claim(view, view.Name.Name)}
	if t.relation = t.named; t.named != nil && view.Declared.Live {
		t.relation = c.claim(view, view.Name.Name+catalog.StoredSuffix)
		t.named.Kind, t.named.Stored = catalog.PlainView, t.relation
	}
	if t.relation == nil {
		return nil
	}
	t.relation.RowSecurity = slices.ContainsFunc(view.Declared.Attached, func(a ir.Attachment) bool { return a.Kind == ir.AttachedRowSecurity })
	return t
}

// claim returns an empty target with a name in a view's schema. A table or view of that name is
// the target as installed earlier, or what it takes over, and its readers read the new one.
func (c *compilation) claim(view *viewfile.View, name string) *catalog.Relation {
	schema := c.catalog.EnsureSchema(view.Name.Schema)
	old, qualified := schema.Relations[name], ir.Name{Schema: schema.Name, Name: name}
	switch {
	case old == nil && schema.Types[name] == nil:
		return schema.AddRelation(&catalog.Relation{Object: catalog.Object{Name: name}, Kind: catalog.MaintainedView})
	case old == nil || old.Kind == catalog.CompositeType || old.Kind == catalog.Sequence:
		c.problems.Add(diag.Invalid, view.Span, fmt.Sprintf("a type or sequence is already named %s", qualified), "give the view another name")
		return nil
	case old.Kind == catalog.MaintainedView || old.Stored != nil:
		c.problems.Add(diag.Invalid, view.Span, fmt.Sprintf("%s would name both a view and the table of a live view", qualified), "give one of the views another name")
		return nil
	}
	*old = catalog.Relation{Object: catalog.Object{Schema: schema, Name: name}, Kind: catalog.MaintainedView, RowType: old.RowType}
	return old
}

func (s *sorter) visit(t *target) {
	if i := slices.Index(s.trail, t); i >= 0 {
		s.reportCycle(s.trail[i:])
	}
	if t.visited {
		return
	}
	t.visited, s.trail = true, append(s.trail, t)
	defer func() { s.trail = s.trail[:len(s.trail)-1] }()
	statement, seen := t.view.Statement, map[*catalog.Relation]bool{}
	statement.Prepare = func(query *catalog.Query) bool { return s.prepare(query, seen) }
	if t.sound = statement.Prepare(&statement.Query); !t.sound {
		return
	}
	known := len(s.problems.Problems)
	s.guard(t.view.Span, func() {
		if bound := bind.View(s.catalog, statement, t.view.Declared, &s.problems); bound != nil {
			t.kept = s.lower(bound)
		}
	})
	for i := known; i < len(s.problems.Problems); i++ {
		s.problems.Problems[i].View = cmp.Or(s.problems.Problems[i].View, t.view.Name)
	}
}

// prepare gives columns to the maintained views that a query reads, directly or
// through plain views. It fails only where a problem has been reported.
func (s *sorter) prepare(query *catalog.Query, seen map[*catalog.Relation]bool) bool {
	ok := true
	for _, name := range ddl.Reads(query.Select) {
		relation, pinned := s.catalog.Relation(query.SearchPath, ddl.RelationName(name)), query.Pinned[name]
		if pinned != nil {
			relation = pinned.Relation
		}
		if t := s.targets[relation]; t != nil {
			s.visit(t)
			ok = s.fillColumns(t) && ok
			if pinned != nil && relation == t.relation {
				repin(pinned)
			}
		} else if relation != nil && relation.Kind == catalog.PlainView && relation.Query != nil && !seen[relation] {
			seen[relation] = true
			ok = s.prepare(relation.Query, seen) && ok
		}
	}
	return ok
}

// repin points a plain view at the new columns of a target. It keeps to the names that it knew.
func repin(pinned *catalog.Pinned) {
	if pinned.Columns == nil {
		*pinned = *pinned.Relation.Pin()
	}
	for i, old := range pinned.Columns {
		if column := pinned.Relation.Column(old.Name); column != nil {
			pinned.Columns[i] = column
		}
	}
}

func (s *sorter) fillColumns(t *target) bool {
	if t.sound && t.relation.Columns == nil {
		// Binding the view has reported these problems already.
		s.guard(t.view.Span, func() { t.relation.Columns = bind.Columns(s.catalog, t.view.Query, &diag.List{}) })
		t.sound = t.relation.Columns != nil || s.problems.Errors() == 0
		for i, column := range t.relation.Columns {
			// A value that can fail is NULL while it is quarantined.
			column.NotNull = t.kept != nil && t.kept.Target.Columns[i].NotNull && !t.kept.Target.Columns[i].Fallible
		}
		if t.kept != nil && t.relation.Columns != nil {
			t.relation.Indexes = keyIndex(t.kept.Target, t.relation.Columns)
		}
	}
	return t.sound
}

// keyIndex returns the index that a target has on its key, if it has one.
func keyIndex(target ir.Target, columns []*catalog.Column) []catalog.Index {
	if len(target.Key) == 0 {
		return nil
	}
	var index catalog.Index
	for _, i := range target.Key {
		index = append(index, columns[i])
	}
	return []catalog.Index{index}
}

func (s *sorter) reportCycle(cycle []*target) {
	first := cycle[0].view
	if len(cycle) == 1 {
		s.problems.Add(diag.Invalid, first.Span, fmt.Sprintf("view %s reads itself", first.Name),
			"give the view a name of its own, or write the schema before the table that it reads")
		return
	}
	var names []string
	for _, t := range cycle[1:] {
		names = append(names, t.view.Name.String())
	}
	s.problems.Add(diag.Invalid, first.Span,
		fmt.Sprintf("view %s reads itself through %s", first.Name, strings.Join(names, " and ")),
		"make one of them read tables instead")
}
