package ddl

import (
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// named is an index, a constraint or both. Later statements find it by its
// name, so one that was given none must get the name that PostgreSQL gave it.
type named struct {
	name         string
	table        *catalog.Relation
	columns      []*catalog.Column // dropping any of them drops it
	isIndex      bool
	isConstraint bool
	isNotNull    bool
	// key is what it adds to the catalog, if anything. A NOT VALID one is not in the table yet.
	key *catalog.Constraint

	leading catalog.Index       // empty unless it is an index that lookups can use
	parts   []string            // what the default name of a plain index is made of
	awaits  []*catalog.Relation // the partitions that an index made ON ONLY their table was not made on
}

func isLive(relation *catalog.Relation) bool {
	return relation.Schema.Relations[relation.Name] == relation
}

func (n *named) isLive() bool {
	return isLive(n.table) && !slices.ContainsFunc(n.columns, func(c *catalog.Column) bool {
		return !slices.Contains(n.table.Columns, c)
	})
}

func (r *Replayer) find(name string, match func(*named) bool) *named {
	for _, n := range r.names[name] {
		if match(n) && n.isLive() {
			return n
		}
	}
	return nil
}

func (r *Replayer) constraint(table *catalog.Relation, name string) *named {
	return r.find(name, func(n *named) bool { return n.isConstraint && n.table == table })
}

func (r *Replayer) index(name ir.Name) *named {
	for _, s := range r.cat.Search(r.path, name) {
		if n := r.find(name.Name, func(n *named) bool { return n.isIndex && n.table.Schema == s }); n != nil {
			return n
		}
	}
	return nil
}

func (r *Replayer) forget(n *named) {
	r.names[n.name] = slices.DeleteFunc(r.names[n.name], func(other *named) bool { return other == n })
	r.indexes[n.table] = slices.DeleteFunc(r.indexes[n.table], func(other *named) bool { return other == n })
}

func (r *Replayer) setName(n *named, name string) {
	r.forget(n)
	n.name = name
	r.names[name] = append(r.names[name], n)
	if n.isIndex {
		r.indexes[n.table] = append(r.indexes[n.table], n)
	}
	if n.key != nil {
		n.key.Name = name
	}
}

// register gives n its name: the one written, else table_columns_label, numbered until it is free.
func (r *Replayer) register(n *named, written string, columns []string, label string) {
	name := written
	for attempt := 0; name == ""; attempt++ {
		suffix := label
		if attempt > 0 {
			suffix += strconv.Itoa(attempt)
		}
		if name = defaultName(n.table.Name, strings.Join(columns, "_"), suffix); r.isTaken(n, name) {
			name = ""
		}
	}
	r.setName(n, name)
}

func (r *Replayer) isTaken(n *named, name string) bool {
	return (n.isIndex && n.table.Schema.Relations[name] != nil) || r.find(name, func(other *named) bool {
		return other.table.Schema == n.table.Schema && ((n.isIndex && other.isIndex) || (n.isConstraint && other.isConstraint))
	}) != nil
}

// defaultName joins the parts of a name, shortening the longer of the first two until it fits.
func defaultName(table, columns, label string) string {
	room := source.MaxName - len(label) - 1
	if columns == "" {
		return source.Truncate(table, room) + "_" + label
	}
	left, right := len(table), len(columns)
	for left+right > room-1 {
		if left > right {
			left--
		} else {
			right--
		}
	}
	return source.Truncate(table, left) + "_" + source.Truncate(columns, right) + "_" + label
}
