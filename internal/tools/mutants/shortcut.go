package main

const bypassed = "TestKeptPlansNoticeWhatBypassesCapture/"

// shortcutMutants have the shortcut past the audit overlook something.
var shortcutMutants = []mutant{
	{"shortcut_ignores_stamps", core,
		" AND stamp = trellis.planned_stamp(%2$L)", "",
		bypassed + "disabled_triggers"},
	{"shortcut_ignores_edits", core,
		"UNION ALL SELECT FROM trellis.edit WHERE relation = v.target", "",
		bypassed + "edited_table"},
	{"shortcut_ignores_emptied_slots", core,
		"AND retired < pg_snapshot_xmax(batch.since) AND retired < ALL (batch.finished)", "",
		"TestShortcutKnowsThatASlotWasEmptied"},
}
