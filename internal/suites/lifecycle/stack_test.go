package lifecycle_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const (
	// salesTable is what another compile sees of sales in a dump.
	salesTable = "CREATE TABLE sales (region text, n bigint, total bigint);"
	grand      = "CREATE VIEW grand AS SELECT sum(n) AS n, max(total) AS best FROM sales;"
	grandTax   = "CREATE VIEW grand AS SELECT sum(n) AS n, sum(tax) AS tax FROM sales;"
	grandCount = "CREATE VIEW grand AS SELECT sum(n) AS n FROM sales;"
)

func TestStackChangesInOneInstall(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+grand)
	for _, views := range []string{widened + grandTax, narrowed + grandCount, sales + grandCount, doubled + grand} {
		old := contents(t, f.Pool, "TABLE grand")
		f = viewtest.Install(t, f.DB, tables, views)
		// A worker may come to the upper view first.
		f.Exec(t, "SELECT trellis.step(id) FROM trellis.view WHERE name = 'public.grand'")
		expect(t, f.Pool, "TABLE grand", old)
		f.Exec(t, "CALL trellis.rebuild('grand')")
		exact(t, f, writes)
	}
	expect(t, f.Pool, "SELECT relation FROM trellis.capture", "(customers) (orders) (sales)")
}

func TestStackChangesTwiceBeforeADrain(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+grand)
	old := contents(t, f.Pool, "TABLE grand")
	for _, views := range []string{widened + grandTax, widened + grandCount, narrowed + grandCount} {
		f = viewtest.Install(t, f.DB, tables, views)
		expect(t, f.Pool, "TABLE grand", old)
	}
	exact(t, f, writes)
	f.Exec(t, viewtest.Install(t, f.DB, tables, widened+grandTax).Output.Uninstall)
	expect(t, f.Pool, "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'", "(customers) (orders)")
}

func TestViewsOfOtherCompilesFollowASwitch(t *testing.T) {
	t.Parallel()
	const plain = "CREATE VIEW busy AS SELECT region, total FROM sales WHERE n > 1;"
	f := shop(t, sales)
	f.Exec(t, plain)
	upper := viewtest.Install(t, f.DB, salesTable+plain, grand+"CREATE VIEW through AS SELECT sum(total) AS total FROM busy;")
	upper.Drain(t)
	conn := f.Connect(t)
	refused(t, conn, f.Output.Uninstall, "depend")
	refused(t, conn, viewtest.Compile(t, tables, narrowed).Install, "the maintained view public.grand uses the column total")

	f = viewtest.Install(t, f.DB, tables, widened)
	// One installed meanwhile reads the new version.
	newer := viewtest.Install(t, f.DB, "CREATE TABLE sales (tax bigint);", "CREATE VIEW owed AS SELECT sum(tax) AS tax FROM sales;")
	refused(t, conn, viewtest.Compile(t, tables, doubled).Install, "public.owed reads a new version")
	for _, each := range []*viewtest.Fixture{f, upper, newer} {
		exact(t, each, writes)
	}
	expect(t, f.Pool, "SELECT DISTINCT state FROM trellis.status", "(current)")
	expect(t, f.Pool, "SELECT relation FROM trellis.capture", "(customers) (orders) (sales)")
}
