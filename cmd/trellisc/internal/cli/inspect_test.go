package cli

import "testing"

func TestStatusShowsStateAndNotes(t *testing.T) {
	db := deploy(t, shares)
	trellisc(t, 0, "drain")
	db.Exec(t, "ALTER TABLE orders RENAME TO purchases; CREATE TABLE orders (LIKE purchases)")
	trellisc(t, 0, "status").prints("public.shares: ", "purchases")
	if got := decode[[]statusRow](trellisc(t, 0, "status", "--json"))[0]; got.StateBytes == 0 || len(got.Notes) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestCommandsTakeEitherNameOfALiveView(t *testing.T) {
	deploy(t, "SET trellis.live = on;"+shares)
	trellisc(t, 0, "status").prints("public.shares is live, but a read would run its query")
	if got := decode[[]statusRow](trellisc(t, 0, "drain", "--json"))[0]; !got.Live || got.QueryReason != "" {
		t.Errorf("once built it has %+v", got)
	}
	for _, name := range []string{"shares", "shares_stored"} {
		for _, command := range []string{"drain", "status", "pause", "resume", "release", "rebuild"} {
			trellisc(t, 0, command, name).prints("public.shares ")
		}
		trellisc(t, 0, "verify", name).prints("public.shares is exact")
		trellisc(t, 0, "held", name).prints("Nothing is held")
	}
	trellisc(t, 0, "assess").prints("There is no view to assess")
	trellisc(t, 0, "uninstall", "shares_stored")
}
