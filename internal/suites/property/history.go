package property

import (
	"fmt"
	"slices"
	"strings"
)

// data fills most tables, and sometimes none, before the install.
func (g *generator) data() string {
	var sql string
	if g.chance(88) {
		for _, t := range g.tables {
			if g.chance(95) {
				sql += optional(g.insert(t, 6+g.IntN(8)))
			}
			if t.has(checkedType) {
				sql += optional("UPDATE " + t.name + " SET " + checkedType.name + " = 'b' WHERE id % 2 = 0;\n")
			}
		}
	}
	return sql + optional("ALTER DOMAIN shout ADD CHECK (VALUE = upper(VALUE)) NOT VALID;\n")
}

// history is a series of steps, each of which ends in a drain.
func (g *generator) history() string {
	var sql string
	for i := range 4 + g.IntN(4) {
		var step string
		if i == 0 {
			step += g.maybe(20, "UPDATE trellis.view SET page_bytes = 1;\n") + g.maybe(20, "UPDATE trellis.view SET workers = 3;\n")
			for _, t := range g.tables {
				step += g.maybe(70, g.insert(t, 3+g.IntN(4)))
			}
		}
		for range 1 + g.IntN(5) {
			step += optional(g.action())
		}
		if g.repair && g.chance(40) {
			step += g.mendAll()
		}
		sql += optional("-- step\n" + step)
	}
	if g.repair {
		sql += optional("-- step\n" + g.mendAll())
	}
	return sql
}

func (g *generator) action() string {
	switch roll := g.IntN(100); {
	case roll < 18:
		return g.transaction()
	case roll < 30:
		return g.control()
	case roll < 33:
		return pick(g, "SET TIME ZONE 'Asia/Tokyo';\n", "SET extra_float_digits = -10;\n", "SET DateStyle = 'German';\n")
	case roll < 48 && g.repair:
		return g.uncaptured()
	default:
		return g.write()
	}
}

func (g *generator) transaction() string {
	sql := "BEGIN" + g.maybe(20, pick(g, " ISOLATION LEVEL REPEATABLE READ", " ISOLATION LEVEL SERIALIZABLE")) + ";\n"
	for range 2 + g.IntN(3) {
		if g.chance(15) {
			sql += optional("SAVEPOINT s;\n" + g.write() + pick(g, "ROLLBACK TO s;\n", "RELEASE s;\n"))
		} else {
			sql += optional(g.write())
		}
	}
	return sql + pick(g, "COMMIT;\n", "COMMIT;\n", "COMMIT;\n", "ROLLBACK;\n")
}

// uncaptured is a write whose log rows are lost, and the recomputes or the repairs that make up for it.
func (g *generator) uncaptured() string {
	sources := pick(g, g.views...).sources
	if len(sources) == 0 {
		return g.write()
	}
	t := pick(g, sources...)
	write := fmt.Sprintf("BEGIN;\nSET LOCAL extra_float_digits = 1;\n"+
		"CREATE TEMP TABLE before ON COMMIT DROP AS SELECT to_jsonb(%[1]s)::text AS image FROM %[1]s;\n%[2]s"+
		"DO $$ BEGIN DELETE FROM trellis_log.%[1]s_log WHERE _xid = pg_current_xact_id(); EXCEPTION WHEN undefined_table THEN END $$;\n",
		t.name, optional(g.change(t, g.IntN(changeRolls))))
	if g.chance(25) {
		return write + "COMMIT;\n" + strings.Join(each(g.views, func(v *view) string { return "CALL trellis.repair('" + v.name + "');\n" }), "")
	}
	return write + fmt.Sprintf("WITH after AS (SELECT to_jsonb(%[1]s)::text FROM %[1]s) "+
		"SELECT trellis.recompute(target, relation, image::jsonb, image::jsonb) "+
		"FROM ((TABLE before EXCEPT ALL TABLE after) UNION (TABLE after EXCEPT ALL TABLE before)) AS changed, "+
		"%[2]s;\nCOMMIT;\n", t.name, t.readers())
}

// readers is a FROM item with the maintained views that read the table. The compiler may find that a view need not.
func (t *table) readers() string {
	return "(SELECT target, relation FROM trellis.view JOIN trellis.source ON view = id JOIN trellis.capture USING (stem) " +
		"WHERE relation = '" + t.name + "'::regclass) AS readers"
}

// control is a call that must leave the view's rows as they would have been.
func (g *generator) control() string {
	v := pick(g, g.views...)
	switch roll := g.IntN(100); {
	case roll < 12:
		return fmt.Sprintf("CALL trellis.rebuild('%s');\n", v.name)
	case roll < 20:
		return fmt.Sprintf("CALL trellis.pause('%s');\n%sCALL trellis.resume('%[1]s');\n", v.name, optional(g.write()))
	case roll < 50 && g.repair:
		return fmt.Sprintf("CALL trellis.release('%s');\n", v.name)
	case roll < 70 && g.repair:
		return fmt.Sprintf("CALL trellis.drain();\n%sSELECT trellis.try_mending(id, false, source, h.key) "+
			"FROM trellis.view JOIN trellis.held AS h ON view = target WHERE source IS NOT NULL LIMIT 1;\n", optional(g.write()))
	}
	keyed := slices.DeleteFunc(slices.Clone(v.sources), func(t *table) bool { return t.key == nil })
	if len(keyed) == 0 {
		return g.write()
	}
	t := pick(g, keyed...)
	key := commas(each(t.key, func(name string) string { return fmt.Sprintf("'%s', %[1]s", name) }))
	return fmt.Sprintf("SELECT trellis.recompute(target, relation, jsonb_build_object(%s)%s) FROM %s, %s%s;\n",
		key, g.maybe(50, ", to_jsonb("+t.name+")"), t.readers(), t.name, g.rowFilter(t))
}

// write is one or two statements that cannot fail, whatever the tables hold.
func (g *generator) write() string {
	t := pick(g, slices.Concat(g.tables, g.read, g.read, g.read)...)
	if roll := g.IntN(100); roll < changeRolls {
		return g.change(t, roll)
	}
	return g.truncate()
}

// changeRolls is how many writes in a hundred change rows. The others truncate.
const changeRolls = 93

func (g *generator) change(t *table, roll int) string {
	switch {
	case roll < 30:
		return g.insert(t, 1+g.IntN(4))
	case roll < 58:
		return fmt.Sprintf("UPDATE %s SET %s%s;\n", t.name, g.assignments(t), g.rowFilter(t))
	case roll < 72:
		return "DELETE FROM " + t.name + g.rowFilter(t) + ";\n"
	case roll < 78:
		return fmt.Sprintf("UPDATE %s SET id = %s WHERE id = %s AND NOT EXISTS (SELECT FROM %[1]s WHERE id = %[2]s);\n",
			t.name, pick(g, idType.values...), pick(g, smallValues...))
	case roll < 88:
		return g.upsert(t)
	default:
		return fmt.Sprintf("MERGE INTO %s USING (VALUES (%d), (%d)) AS s (x) ON id = x "+
			"WHEN MATCHED AND qty < 2 THEN DELETE WHEN MATCHED THEN UPDATE SET %s;\n", t.name, 1+g.IntN(3), 4+g.IntN(4), g.assignments(t))
	}
}

func (g *generator) truncate() string {
	tables := some(g, 1+g.IntN(4)/3, g.tables)
	sql := "TRUNCATE " + commas(each(tables, func(t *table) string { return t.name })) + " CASCADE;\n"
	for _, t := range tables {
		sql += g.maybe(75, g.insert(t, 4+g.IntN(5)))
	}
	return sql
}

func (g *generator) insert(t *table, count int) string {
	var rows []string
	for range count {
		row := g.row(t)
		rows = append(rows, row)
		if t.key == nil && g.chance(20) {
			rows = append(rows, row)
		}
	}
	conflict := ""
	if t.key != nil {
		conflict = " ON CONFLICT DO NOTHING"
	}
	return fmt.Sprintf("%sINSERT INTO %s VALUES %s%s;\n", t.ensureParent(), t.name, list(", ", rows), conflict)
}

// upsert, on a table with no key, duplicates some rows instead.
func (g *generator) upsert(t *table) string {
	if t.key == nil {
		return fmt.Sprintf("INSERT INTO %s SELECT * FROM %[1]s WHERE id = %s;\n", t.name, pick(g, smallValues...))
	}
	return fmt.Sprintf("%sINSERT INTO %s VALUES %s ON CONFLICT (%s) DO UPDATE SET %s;\n",
		t.ensureParent(), t.name, g.row(t), commas(t.key), g.assignments(t))
}

// ensureParent gives a foreign key at least one row to point at.
func (t *table) ensureParent() string {
	if t.parent == nil {
		return ""
	}
	return optional("INSERT INTO " + t.parent.name + " DEFAULT VALUES ON CONFLICT DO NOTHING;\n")
}

func (g *generator) row(t *table) string {
	return "(" + commas(each(t.columns, func(c column) string { return g.value(t, c) })) + ")"
}

func (g *generator) value(t *table, c column) string {
	switch {
	case t.hazard != nil && c.name == t.hazard.name && g.chance(12):
		return t.hazard.bad
	case !c.notNull && g.chance(15):
		return "NULL"
	case c.name == "k" && t.parent != nil:
		return fmt.Sprintf("(SELECT id FROM %s ORDER BY id < %s, id LIMIT 1)", t.parent.name, pick(g, c.values...))
	case c.name == "id" && g.chance(40):
		return pick(g, smallValues...)
	}
	return pick(g, c.values...)
}

func (g *generator) assignments(t *table) string {
	free := slices.DeleteFunc(slices.Clone(t.columns), func(c column) bool { return slices.Contains(t.key, c.name) })
	return list(", ", each(some(g, 1+g.IntN(4), free), func(c column) string {
		switch {
		case c.name == "qty" && g.chance(40):
			return "qty = 1 - " + t.name + ".qty"
		case g.chance(5):
			return fmt.Sprintf("%s = %s.%[1]s", c.name, t.name)
		}
		return c.name + " = " + g.value(t, c)
	}))
}

func (g *generator) rowFilter(t *table) string {
	switch roll := g.IntN(100); {
	case roll < 6:
		return ""
	case roll < 35:
		return " WHERE id = " + pick(g, smallValues...)
	case roll < 65:
		return fmt.Sprintf(" WHERE id %% 3 = %d", g.IntN(3))
	}
	c := pick(g, t.columns[1:5]...)
	return fmt.Sprintf(" WHERE %s IS NOT DISTINCT FROM %s", c.name, g.value(t, c))
}

// mendAll corrects or removes every bad row.
func (g *generator) mendAll() string {
	return strings.Join(each(g.tables, func(t *table) string {
		verb := pick(g, "DELETE FROM "+t.name, fmt.Sprintf("UPDATE %s SET %s = %s", t.name, t.hazard.name, pick(g, t.hazard.values...)))
		return optional(fmt.Sprintf("%s WHERE %s = %s;\n", verb, t.hazard.name, t.hazard.bad))
	}), "") + g.maybe(25, "CALL trellis.release('v');\n")
}
