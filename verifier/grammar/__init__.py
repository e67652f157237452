"""Grammars: SRGS, JSGF, word lists and the VoiceXML built-ins."""
