package lifecycle_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// The server prints USING, NULLIF and the like without the schema of their =. Here that is the one of citext, and not of text.
const (
	mailTables = `
		CREATE EXTENSION citext SCHEMA public;
		CREATE TABLE public.users (id int, email public.citext);
		CREATE TABLE public.mails (email public.citext);`
	mailRows = "INSERT INTO users VALUES (1, 'Bob@x'); INSERT INTO mails VALUES ('bob@x'), ('BOB@X');"
	received = "CREATE VIEW public.received AS SELECT id, email, count(*) AS n FROM public.users JOIN public.mails USING (email) GROUP BY 1, 2;"
	isBob    = "CREATE FUNCTION public.bobs() RETURNS bigint LANGUAGE sql STABLE " +
		"RETURN (SELECT count(*) FROM public.mails WHERE email IS NOT DISTINCT FROM 'Bob@x'::public.citext);"
	asDumped  = "SET search_path = '';"
	overMails = "CREATE VIEW v AS SELECT sum(n) AS n, bobs() FROM received;"
)

func TestADumpsImpliedEqualityIsTheTypesOwn(t *testing.T) {
	t.Parallel()
	db := viewtest.Database(t)
	db.Exec(t, mailTables+mailRows+received+isBob)
	viewtest.Install(t, db, asDumped+mailTables+received+isBob, overMails).Step(t, "INSERT INTO mails VALUES ('boB@x')")
	expect(t, db.Pool, "TABLE v", "(3,3)")
}

func TestInstallStopsIfTheServerUsesAnotherEquality(t *testing.T) {
	t.Parallel()
	const restored = "SET LOCAL search_path = '';"
	for _, definitions := range []string{received + restored + isBob, isBob + restored + received} {
		db := viewtest.Database(t)
		db.Exec(t, mailTables+definitions)
		_, err := db.Pool.Exec(t.Context(), viewtest.Compile(t, asDumped+mailTables+received+isBob, overMails).Install)
		if err == nil || !strings.Contains(err.Error(), "differs from the one that was compiled") {
			t.Errorf("the install gave %v after %s", err, definitions)
		}
	}
}

func TestWhatIsMadeAgainKeepsItsEquality(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"", live} {
		db := viewtest.Database(t)
		db.Exec(t, mailTables+mailRows+materialized(received)+`
			CREATE INDEX ON received (nullif(email, 'BOB@x'));
			CREATE VIEW again AS SELECT count(*) FROM received JOIN mails USING (email);
			CREATE FUNCTION others() RETURNS bigint LANGUAGE sql RETURN (SELECT count(nullif(email, 'BOB@x')) FROM received)`)
		check := func() {
			t.Helper()
			expect(t, db.Pool, "SELECT n, count, others() FROM received, again", "(2,2,0)")
			expect(t, db.Pool, "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%NULLIF(email,%'", "(1)")
		}
		viewtest.Install(t, db, mailTables, takeOver+mode+received).Drain(t)
		check()
		db.Exec(t, "SELECT trellis.detach('received')")
		check()
		db.Exec(t, "SELECT trellis.give_back('trellis_received')")
		check()
	}
}
