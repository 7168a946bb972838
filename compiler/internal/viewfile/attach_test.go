package viewfile

import (
	"strings"
	"testing"
)

func TestAttachmentsBecomePatterns(t *testing.T) {
	for statements, want := range map[string]string{
		"CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS i ON ONLY public.v USING btree ( a , b ) -- why\n WHERE b LIKE 'x  %'": "" +
			"i: CREATE UNIQUE INDEX %2$I ON %1$s USING btree (a, b) WHERE b LIKE 'x  %%'",
		"CREATE INDEX ON v(a, lower(b), (a+1)); CREATE INDEX ON v (a); CREATE INDEX ON v (a DESC)": "" +
			"v_a_lower_expr_idx: CREATE INDEX %2$I ON %1$s (a, lower(b), (a+1)); v_a_idx: CREATE INDEX %2$I ON %1$s (a); " +
			"v_a_idx1: CREATE INDEX %2$I ON %1$s (a DESC)",
		`GRANT SELECT (a, "B%"), TRIGGER ON v TO "A;b" WITH GRANT OPTION`: `GRANT SELECT (a) ON %1$s TO "A;b" WITH GRANT OPTION; ` +
			`GRANT SELECT ("B%%") ON %1$s TO "A;b" WITH GRANT OPTION; GRANT TRIGGER ON %1$s TO "A;b" WITH GRANT OPTION`,
		"REVOKE GRANT OPTION FOR ALL ON TABLE v FROM PUBLIC CASCADE":                        "REVOKE GRANT OPTION FOR ALL ON %1$s FROM PUBLIC CASCADE",
		"COMMENT ON MATERIALIZED VIEW v IS 'it''s'; COMMENT ON COLUMN public.v.a IS NULL":   "COMMENT ON %2$s %1$s IS 'it''s'; COMMENT ON COLUMN %1$s.a IS ''",
		"CREATE POLICY \"50%\" ON v FOR SELECT USING (a % 2 = 0)":                           `50%: CREATE POLICY "50%%" ON %1$s FOR SELECT USING (a %% 2 = 0)`,
		"ALTER TABLE v ENABLE ROW LEVEL SECURITY; ALTER TABLE v DISABLE ROW LEVEL SECURITY": "",
		// A table that the path finds first is not the view.
		"CREATE SCHEMA s; CREATE TABLE s.v (a int); SET search_path = s, public; CREATE INDEX ON v (a)": "",
	} {
		var got []string
		for _, a := range lastView(t, "CREATE VIEW v AS SELECT 1 AS a, '' AS b;", statements).Declared.Attached {
			got = append(got, strings.TrimPrefix(a.Name+": "+a.Statement, ": "))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%s: got %q", statements, got)
		}
	}
}
