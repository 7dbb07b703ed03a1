tahr_room(core)
