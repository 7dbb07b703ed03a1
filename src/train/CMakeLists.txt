tahr_room(train USES backend data formats nn storage)
