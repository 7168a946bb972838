package emit_test

import (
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
