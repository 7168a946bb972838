package ir

import (
	"fmt"
	"slices"
	"strings"
)

// String describes every view of the program, as Explain does.
func (p *Program) String() string {
	parts := make([]string, len(p.Views))
	for i, view := range p.Views {
		parts[i] = view.Explain()
	}
	return strings.Join(parts, "\n")
}

// Explain describes the view's nodes, the state that each keeps, and what a change to each table costs.
func (v *View) Explain() string {
	var out outline
	out.line(0, "view %s", v.Name)
	for _, setting := range v.Settings {
		out.line(1, "set %s = %s", setting.Name, QuoteLiteral(setting.Value))
	}
	for _, source := range v.Sources {
		out.line(1, "source %s: %s, reading %s", source.Label(), source.Table, columnList(source.Columns))
	}
	for _, n := range v.Nodes {
		out.node(n)
	}
	out.target(v)
	out.line(1, "state: %s", v.state())
	out.line(1, "costs")
	for _, source := range v.Sources {
		out.costs(v, source)
	}
	for _, advice := range v.advice() {
		out.line(1, "%s", advice)
	}
	return out.String()
}

// state lists the hidden tables.
func (v *View) state() string {
	var tables []string
	for _, side := range v.Stored() {
		tables = append(tables, side.Label())
	}
	for _, n := range v.Nodes {
		if _, joins := n.(*Product); joins && v.Concurrent {
			tables = append(tables, n.Label())
		}
	}
	if tables == nil {
		return "none beyond the target"
	}
	return strings.Join(tables, ", ")
}

type outline struct{ strings.Builder }

func (o *outline) line(depth int, format string, args ...any) {
	fmt.Fprintf(o, "%s%s\n", strings.Repeat("  ", depth), fmt.Sprintf(format, args...))
}

func columnList(columns []*Column) string {
	return "(" + joinMap(columns, ", ", func(c *Column) string { return QuoteIdent(c.Name) }) + ")"
}

func joinMap[T any](items []T, separator string, f func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = f(item)
	}
	return strings.Join(parts, separator)
}

func conditionList(conditions []Expr) string { return joinMap(conditions, " AND ", Printer{}.Conjunct) }

func (o *outline) item(depth int, column *Column, value string) {
	o.line(depth, "%s = %s", QuoteIdent(column.Name), value)
}

func (o *outline) node(n Node) {
	var p Printer
	if _, bare := n.(*Side); !bare {
		o.line(1, "%s", headline(n))
	}
	for _, side := range Sides(n) {
		o.side(n, side)
	}
	switch n := n.(type) {
	case *Product:
		if len(n.Residual) > 0 {
			o.line(2, "matching where %s", conditionList(n.Residual))
		}
		for _, item := range n.Computed {
			o.item(2, item.Column, p.Expr(item.Expr))
		}
	case *Extremes:
		for _, end := range n.Ends {
			o.item(2, end.Key, map[bool]string{true: "greatest", false: "least"}[end.Greatest]+" of "+n.Rows.Label())
		}
	case *Group:
		o.group(n)
	case *Recursion:
		o.recursion(n)
	case *Window:
		for _, call := range n.Calls {
			o.item(2, call.Column, p.Window(call.Call))
		}
	case *Timed:
		for _, edge := range n.Edges {
			o.item(2, edge.Column, p.Expr(edge.Key)+" "+edge.Operator+" "+p.Atom(edge.Bound))
		}
		for _, reading := range n.Readings {
			o.item(2, reading.Column, p.Expr(reading.Expr))
		}
	}
}

func (o *outline) group(n *Group) {
	var p Printer
	for _, key := range n.Spelled {
		o.item(2, key, "a spelling that the group's cells have")
	}
	for _, item := range n.Finished {
		o.item(2, item.Column, p.Expr(item.Expr))
	}
	for _, pool := range n.Pools {
		if pool.Least != nil {
			o.item(2, pool.Least, "first of "+pool.Cells.Label())
		}
		if pool.Greatest != nil {
			o.item(2, pool.Greatest, "last of "+pool.Cells.Label())
		}
		for _, call := range pool.Collected {
			o.item(2, call.Column, p.Aggregate(call.Call)+" over "+pool.Cells.Label())
		}
	}
}

// headline says in one line what a node is.
func headline(n Node) string {
	keys, _ := n.Gives()
	switch n := n.(type) {
	case *Source:
		return n.Table.String()
	case *Constant:
		return fmt.Sprintf("constant %s: %d rows of %s", n.Label(), len(n.Rows), columnList(keys))
	case *Product:
		kind := "inner"
		switch {
		case n.NoA != nil:
			kind = "full"
		case n.NoB != nil:
			kind = "left"
		case n.Semi:
			kind = "semi"
		case n.Anti:
			kind = "anti"
		}
		on, _ := n.A.Gives()
		return fmt.Sprintf("product %s: %s join on %s", n.Label(), kind, columnList(on[:n.On]))
	case *Group:
		by, _ := n.Totals.Gives()
		return fmt.Sprintf("group %s: by %s", n.Label(), columnList(by))
	case *Window:
		return fmt.Sprintf("window %s: per %s", n.Label(), columnList(n.Cells.Partition))
	case *Top:
		return fmt.Sprintf("top %s: %s per %s", n.Label(), n.cut(), columnList(n.Cells.Partition))
	case *Extremes:
		return fmt.Sprintf("extremes %s: a cell per %s, stored", n.Label(), columnList(n.Results.Partition))
	case *Timed:
		return fmt.Sprintf("clock %s", n.Label())
	case *Recursion:
		return n.headline()
	}
	return fmt.Sprintf("side %s: a cell per %s", n.Label(), columnList(keys))
}

func (t *Top) cut() string {
	var p Printer
	cut := "all"
	if t.Limit != nil {
		cut = "first " + p.Expr(t.Limit)
	}
	if t.WithTies {
		cut += " with ties"
	}
	if t.Offset != nil {
		cut += " after " + p.Expr(t.Offset)
	}
	return cut + " by (" + p.Order(t.Cells.Sort) + ")"
}

// keeping says whether a side is stored, and otherwise how its owner finds its cells.
func keeping(n Node, side *Side) string {
	lookup := side.Lookup
	switch n := n.(type) {
	case *Product:
		if lookup == nil && side == n.B {
			lookup = n.WitnessB
		}
	case *Extremes:
		lookup = n.Ends[0].Lookup
	case *Timed:
		if lookup == nil && len(n.Edges) > 0 {
			lookup = n.Edges[0].Lookup
		}
	}
	switch {
	case !side.LookedUp:
		return "stored"
	case lookup == nil:
		return "not stored"
	}
	return "looked up " + lookup.way()
}

// way says where a lookup ends.
func (l *Lookup) way() string {
	side, isSide := l.Of.(*Side)
	switch {
	case len(l.Steps) > 0:
		return joinMap(l.Steps, " and ", (*Lookup).way)
	case !isSide || !side.LookedUp:
		return "in " + l.Of.Label()
	case l.Index == nil:
		return "in " + side.Source().Table.String() + ", which has no index for it"
	}
	return "by the index on " + side.Source().Table.String() + " (" + joinMap(l.Index, ", ", QuoteIdent) + ")"
}

func (o *outline) side(n Node, side *Side) {
	var p Printer
	depth := 1
	if n != Node(side) {
		depth++
	}
	o.line(depth, "%s, %s", headline(side), keeping(n, side))
	for _, feed := range side.Feeds {
		o.line(depth+1, "from %s", feed.From.Label())
		for _, expand := range feed.Expands {
			o.line(depth+2, "expanded by %s", joinMap(expand.Calls, ", ", func(c TableCall) string { return p.Expr(c.Call) }))
		}
		if len(feed.Where) > 0 {
			o.line(depth+2, "where %s", conditionList(feed.Where))
		}
		for i, key := range feed.Keys {
			if value := p.Expr(key); value != QuoteIdent(side.Keys[i].Name) {
				o.item(depth+2, side.Keys[i].Column, value)
			}
		}
		for i, partial := range feed.Partials {
			o.item(depth+2, side.Partials[i], partial.String())
		}
	}
}

// String describes the partial as an aggregate.
func (p Partial) String() string {
	factors := p.Factors
	if p.Of != nil {
		factors = slices.Insert(slices.Clone(factors), 0, Expr(p.Of))
	}
	sum := "count(*)"
	if len(factors) > 0 {
		sum = "sum(" + joinMap(factors, " * ", Printer{}.Atom) + ")"
	}
	if len(p.Where) > 0 {
		sum += " where " + conditionList(p.Where)
	}
	return sum
}

func (o *outline) target(v *View) {
	t := v.Target
	key := "no key"
	if t.Keyed {
		key = "key (" + joinMap(t.Key, ", ", func(i int) string { return QuoteIdent(t.Columns[i].Name) }) + ")"
	}
	if v.Live {
		key += ", live"
	}
	pages := "one page at a time"
	if v.Concurrent && !v.Live {
		pages = "pages may run side by side"
	}
	o.line(1, "target: from %s, %s, %s", t.From.Label(), key, pages)
	if len(t.Where) > 0 {
		o.line(2, "where %s", conditionList(t.Where))
	}
	for _, output := range t.Columns {
		notNull := ""
		if output.NotNull {
			notNull = " not null"
		}
		o.line(2, "%s %s%s = %s", QuoteIdent(output.Name), output.Type, notNull, Printer{}.Expr(output.Expr))
	}
}
