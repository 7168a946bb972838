package emit_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

func TestFingerprintIgnoresLayout(t *testing.T) {
	fingerprint := func(query string) string {
		output := viewtest.Compile(t, "CREATE TABLE visits (page text);", "CREATE VIEW pages AS "+query)
		return emit.Fingerprint(output.Program.Views[0])
	}
	original := fingerprint("SELECT count(*) AS n FROM visits WHERE page <> 'a b'")
	if fingerprint("select COUNT( * ) as n -- all of them\nfrom Visits\nwhere page<>'a b'") != original {
		t.Error("reformatting changed the fingerprint")
	}
	if fingerprint("SELECT count(*) AS n FROM visits WHERE page <> 'a  b'") == original {
		t.Error("another literal kept the fingerprint")
	}
}

func TestStateFingerprintFollowsOnlyWhatIsStored(t *testing.T) {
	const view = "CREATE VIEW pages AS SELECT page, count(*) AS n FROM visits WHERE page <> 'a' GROUP BY page;"
	state := func(views string) string {
		output := viewtest.Compile(t, "CREATE TABLE visits (page text);", views)
		return regexp.MustCompile(`state_fingerprint => '\w+'`).FindString(emit.ViewScript(output.Program.Views[0]).SQL)
	}
	original := state(view)
	for views, same := range map[string]bool{
		"-- moved\n\n" + strings.ReplaceAll(view, " ", "  "):                true,
		"SET trellis.take_over = on;" + view + "CREATE INDEX ON pages (n);": true,
		strings.Replace(view, "'a'", "'b'", 1):                              false,
		"SET DateStyle = German;" + view:                                    false,
	} {
		if got := state(views); got == "" || (got == original) != same {
			t.Errorf("%s: %q, against %q", views, got, original)
		}
	}
}
