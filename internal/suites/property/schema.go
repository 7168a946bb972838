package property

import (
	"fmt"
	"slices"
)

type table struct {
	name    string
	columns []column
	// key is the primary key, if there is one.
	key []string
	// parent is the table that the column k references, if any.
	parent *table
	// hazard is set in the repair tier.
	hazard *hazard
}

type column struct {
	columnType
	notNull bool
}

func (g *generator) schema() string {
	count := 1 + g.IntN(2)
	if g.wide {
		count = 2 + g.IntN(3)
	} else if g.chance(50) {
		count = 2
	}
	shared := pick(g, keyTypes...)
	ddl := userTypes
	for i := range count {
		t := g.table(fmt.Sprint("t", i), shared)
		g.tables = append(g.tables, t)
		ddl += optional(g.createTable(t) + g.indexes(t))
	}
	return ddl
}

// table makes a table with the columns that all have, which give joins something to match, and a few of its own.
func (g *generator) table(name string, shared columnType) *table {
	t := &table{name: name}
	t.key = pick(g, nil, nil, []string{"id"}, []string{"id"}, []string{"id"}, []string{"id", shared.name}, []string{shared.name})
	link := pick(g, linkTypes...)
	if len(g.tables) > 0 && slices.Equal(g.tables[0].key, []string{"id"}) && link.class == integer && g.chance(40) {
		t.parent = g.tables[0]
	}
	types := slices.Concat([]columnType{idType, link, shared, labelType, quantityType}, some(g, 1+g.IntN(3), measureTypes))
	for _, extra := range some(g, g.IntN(3), keyTypes) {
		if extra.name != shared.name {
			types = append(types, extra)
		}
	}
	if g.repair {
		t.hazard = &hazards[g.IntN(len(hazards))]
		types = append(types, t.hazard.columnType)
	}
	if g.chance(15) {
		// No view reads it. Having no equality, it rules out comparing whole rows.
		types = append(types, columnType{name: "note", ddl: "json", values: values(`'{}' | '[1]'`)})
	}
	for _, c := range types {
		t.columns = append(t.columns, column{c, slices.Contains(t.key, c.name) || c.ddl == "score" || g.chance(25)})
	}
	return t
}

func (g *generator) createTable(t *table) string {
	var parts []string
	for _, c := range t.columns {
		part := c.name + " " + c.ddl
		if c.notNull {
			part += " NOT NULL DEFAULT " + c.values[0]
		}
		if c.name == "k" && t.parent != nil {
			action := "CASCADE"
			if !c.notNull && g.chance(50) {
				action = "SET NULL"
			}
			part += optional(" REFERENCES " + t.parent.name + " ON UPDATE CASCADE ON DELETE " + action)
		}
		parts = append(parts, part)
	}
	if t.key != nil {
		parts = append(parts, "PRIMARY KEY ("+commas(t.key)+")")
	}
	ddl := fmt.Sprintf("CREATE TABLE %s (%s)", t.name, commas(parts))
	if g.wide && (t.key == nil || t.key[0] == "id") && g.chance(10) {
		ddl += optional(fmt.Sprintf(" PARTITION BY RANGE (id);\n"+
			"CREATE TABLE %[1]s_low PARTITION OF %[1]s FOR VALUES FROM (MINVALUE) TO (5);\n"+
			"CREATE TABLE %[1]s_rest PARTITION OF %[1]s DEFAULT", t.name))
	}
	return ddl + ";\n"
}

// indexes lets the compiler look rows up in the table instead of storing them.
func (g *generator) indexes(t *table) string {
	names := each(slices.DeleteFunc(slices.Clone(t.columns), func(c column) bool { return c.class == nil || c.name == longType.name }),
		func(c column) string { return c.name })
	var ddl string
	for _, lead := range []string{"k", "id", t.columns[2].name, "label", pick(g, names...)} {
		rest := slices.DeleteFunc(some(g, g.IntN(3), names), func(name string) bool { return name == lead })
		ddl += g.maybe(45, fmt.Sprintf("CREATE INDEX ON %s (%s);\n", t.name, commas(append([]string{lead + g.maybe(15, " DESC")}, rest...))))
	}
	return ddl
}

func (t *table) has(c columnType) bool {
	return slices.ContainsFunc(t.columns, func(own column) bool { return own.name == c.name })
}

// relation is the table as a FROM item.
func (t *table) relation() relation {
	r := relation{sql: t.name, table: t}
	for _, c := range t.columns {
		if c.class != nil {
			r.columns = append(r.columns, expr{sql: c.name, class: c.class, loose: c.loose, link: c.name == "id" || c.name == "k"})
		}
	}
	if t.hazard != nil {
		r.columns = append(r.columns, expr{sql: t.hazard.name, class: integer, hazard: t.hazard})
	}
	return r
}

func badRowsQuery() string {
	bad := each(hazards, func(h hazard) string { return fmt.Sprintf("('%s', $$%s$$)", h.name, h.bad) })
	return "SELECT concat('SELECT false', string_agg(format(' OR EXISTS (SELECT FROM %s WHERE %I = %s)', oid::regclass, name, bad), '')) " +
		"FROM pg_class JOIN pg_attribute ON attrelid = oid JOIN (VALUES " + commas(bad) + ") AS hazard (name, bad) ON attname = name " +
		"WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND relname ~ '^t\\d'"
}
