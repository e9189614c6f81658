-- Returns a text that changes whenever Redis may have lost data.
return generation()
