package estimate

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/ir"
)

// table is what the server knows about a source without reading it.
type table struct {
	name ir.Name
	rows float64
	tableRow
	columns map[string]columnRow
}

type tableRow struct {
	// Bytes counts the table with its indexes, and ToastBytes the long values that it stores out of line.
	Bytes, ToastBytes float64
	Partitions        float64
	// Writes counts the rows that were inserted, updated or deleted in the last Seconds. A standby counts none.
	Writes, Seconds float64
	Standby         bool
}

type columnRow struct {
	Name string
	// Distinct is a number of values, or if negative a share of the rows.
	Distinct, NullShare, Width float64
	// Common lists the commonest values, and Bounds divides the others into runs of equal length.
	Common, Bounds []string
	CommonShares   []float64
}

const tableSQL = `
SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0)::float8, coalesce(sum(pg_relation_size(nullif(c.reltoastrelid, 0))), 0)::float8,
  count(*)::float8,
  coalesce(sum(pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)), 0)::float8,
  (SELECT extract(epoch FROM now() - coalesce(stats_reset, pg_postmaster_start_time()))::float8
   FROM pg_stat_database WHERE datname = current_database()),
  pg_is_in_recovery()
FROM pg_class AS c
WHERE c.relkind <> 'p' AND (c.oid = $1::text::regclass OR c.oid IN (SELECT relid FROM pg_partition_tree($1::text::regclass)))`

// Autovacuum never analyzes a partitioned table itself, so its largest partition stands in for it.
const columnsSQL = `
SELECT DISTINCT ON (s.attname) s.attname, s.n_distinct::float8, s.null_frac::float8, s.avg_width::float8,
  CASE WHEN t.typcategory <> 'A' THEN s.most_common_vals::text::text[] END,
  CASE WHEN t.typcategory <> 'A' THEN s.histogram_bounds::text::text[] END,
  s.most_common_freqs::float8[]
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
  JOIN pg_stats AS s ON s.schemaname = n.nspname AND s.tablename = c.relname
  JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attname = s.attname JOIN pg_type AS t ON t.oid = a.atttypid
WHERE c.oid = ANY ($1::text::regclass::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1::text::regclass)))
ORDER BY s.attname, c.oid = $1::text::regclass DESC, c.reltuples DESC`

func readTable(ctx context.Context, s Session, name ir.Name) (*table, error) {
	planned, err := explain(ctx, s, "SELECT FROM "+name.String())
	if err != nil {
		return nil, err
	}
	t := &table{name: name, rows: planned.Rows, columns: map[string]columnRow{}}
	// regclass cannot read the Unicode escapes that a name may have as SQL.
	quoted := pgx.Identifier{name.Schema, name.Name}.Sanitize()
	if t.tableRow, err = AskOne(ctx, s, pgx.RowToStructByPos[tableRow], tableSQL, quoted); err != nil {
		return nil, err
	}
	columns, err := Ask(ctx, s, pgx.RowToStructByPos[columnRow], columnsSQL, quoted)
	for _, column := range columns {
		t.columns[column.Name] = column
	}
	return t, err
}

// toastPointer is the width that the statistics give a value that is stored out of line.
const toastPointer = 18

// distinct returns how many values a column has, NULL included. Without statistics it is the planner's own guess.
func (t *table) distinct(column *ir.Column) float64 {
	stats, known := t.columns[column.Name]
	switch {
	case !known || (stats.Distinct == 0 && stats.NullShare < 1):
		return min(t.rows, unknownDistinct)
	case stats.Distinct < 0:
		return max(1, -stats.Distinct*t.rows)
	case stats.NullShare > 0:
		return stats.Distinct + 1
	}
	return stats.Distinct
}

// width shares what the table stores out of line among the columns that are wide enough to point there.
func (t *table) width(column *ir.Column) float64 {
	stats, known := t.columns[column.Name]
	if width, fixed := fixedWidth(column.Result); fixed || !known {
		return width
	}
	width := stats.Width * (1 - stats.NullShare)
	if stats.Width < toastPointer {
		return width
	}
	var wide float64
	for _, other := range t.columns {
		if other.Width >= toastPointer {
			wide++
		}
	}
	return width + t.ToastBytes/t.rows/wide
}
