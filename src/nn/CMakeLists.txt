tahr_room(nn USES graph)
