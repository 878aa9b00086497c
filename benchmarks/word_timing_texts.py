"""Model-written text for word_timings.py. Every word is in pocketsphinx's dictionary."""

# The constants of the estimator were fitted to these.
TUNING = (
    "Hello! It is good to see you again.",
    "The train to the coast leaves at seven, so we should pack tonight.",
    "Well, I did not expect that. Are you sure?",
    "Put the kettle on, find two clean cups, and tell me everything that happened.",
    "Yesterday the committee approved an extraordinary proposal for international cooperation.",
    "No. I looked under the bed, behind the sofa and in the car. The keys are gone.",
    "If you want my advice, sleep on it and decide in the morning.",
    "A small grey cat sat on the wall and watched the pigeons.",
    "Thanks for waiting. Your order has shipped, and it should arrive on Thursday.",
    "How long have you been learning to play the piano?",
    "First, warm the oil. Next, add the onions and stir until they are soft. Finally, pour in the stock.",
    "She thought the strength of the bridge was enough, although nobody had measured it.",
    "Oh, that is wonderful news! When do you start?",
    "The library is closed on Sundays, but you can return books through the slot by the door.",
    "Photosynthesis converts light into chemical energy, which plants store as sugar.",
    "I am sorry, I did not catch that. Could you say it again, a little more slowly?",
    "We walked along the river until it got dark and then we took the bus home.",
    "Turn left at the bakery; the station is straight ahead.",
    "Good morning. Today will be cloudy, with light rain in the afternoon and a cold wind from the north.",
    "It was not the answer he wanted, but it was the one he needed.",
    "Let me check. Yes, there is a table for four at eight.",
    "My grandmother kept bees for thirty years and was never once stung.",
    "Why would anyone build a house so close to the edge of a cliff?",
    "Remember to save your work, close the window, and restart the computer.",
    "The museum opened a new gallery last spring. It holds maps, clocks and instruments from six centuries. "
    "Visitors often stay for hours, and many of them come back. Children, of course, prefer the gift shop.",
    "I had a strange dream last night. We were sailing across a field of wheat, and you were the captain. "
    "Every time I asked where we were going, you just laughed and pointed at the moon.",
    "Okay. That sounds fine to me.",
    "Nobody in the village could remember a winter as long or as quiet as this one.",
    "Actually, the battery lasts about twelve hours, unless you leave the screen on.",
    "Please hold the line while I transfer you to somebody who can help.",
)

# These were not used to fit or choose anything.
HELD_OUT = (
    "Welcome back! Did you have a nice weekend?",
    "The doctor will see you shortly, so please take a seat near the window.",
    "Honestly, I think the second plan is better. It costs less, and it is easier to explain.",
    "A heavy fog rolled over the harbor before the fishing boats returned.",
    "What time does the last ferry leave for the island?",
    "Mix the flour, sugar and butter in a large bowl, then chill the dough for an hour.",
    "Yes. Your appointment is confirmed for Monday at nine.",
    "Astronomers have discovered an unusually bright galaxy near the edge of the observable universe.",
    "He opened the letter, read it twice, and put it in his pocket without a word.",
    "That is a great question. Let me think about it for a moment.",
    "The children built a castle out of boxes and refused to come out for dinner.",
    "Unfortunately, the road through the mountains is blocked; you will have to go around.",
    "Wait! You forgot your umbrella.",
    "When the music stopped, everyone looked at the door.",
    "Our records show two payments in March, one in April, and none since then.",
    "I would love to come, but I promised my brother that I would help him move.",
    "Can you believe how quickly this year has gone?",
    "Take a deep breath. Hold it. Now let it out slowly, and relax your shoulders.",
    "The old lighthouse has stood empty since the war. Its lamp is broken, its stairs are rotten, and birds nest "
    "in the roof. Even so, people still row out to see it. They say the view is worth the risk.",
    "Here is your summary for today. You have three meetings, the first of which begins in twenty minutes. "
    "There are no urgent messages. Would you like me to read the headlines, or shall I play some music?",
)
