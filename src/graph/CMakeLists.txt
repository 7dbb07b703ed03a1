tahr_room(graph USES core)
