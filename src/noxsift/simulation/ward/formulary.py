"""The products and effects of the simulated ward. The names are real; the effects are not."""

# (prevalence at age 72, condition): its products, in descending frequency.
CONDITIONS = {
    (0.55, "hypertension"): """ramipril 5 mg; amlodipine 5 mg; bisoprolol 2.5 mg;
        hydrochlorothiazide 12.5 mg; candesartan 8 mg; metoprolol succinate 47.5 mg;
        ramipril/hydrochlorothiazide 5/25 mg; valsartan 80 mg; lercanidipine 10 mg; enalapril 10 mg;
        losartan 50 mg; nebivolol 5 mg; lisinopril 10 mg; doxazosin 4 mg; telmisartan 40 mg;
        moxonidine 0.2 mg; indapamide 1.5 mg; nifedipine 20 mg; clonidine 75 mcg""",
    (0.25, "heart failure"): """torasemide 10 mg; furosemide 40 mg; spironolactone 25 mg;
        carvedilol 12.5 mg; eplerenone 25 mg; digoxin 0.1 mg; dapagliflozin 10 mg;
        ivabradine 5 mg""",
    (0.25, "atrial fibrillation"): """apixaban 5 mg; rivaroxaban 20 mg; warfarin 5 mg;
        edoxaban 60 mg; amiodarone 200 mg; verapamil 80 mg; dabigatran 110 mg; diltiazem 60 mg""",
    (0.35, "atherosclerosis"): """acetylsalicylic acid 100 mg; simvastatin 20 mg;
        atorvastatin 40 mg; clopidogrel 75 mg; ezetimibe 10 mg; rosuvastatin 10 mg;
        pravastatin 20 mg; ticagrelor 90 mg; ranolazine 375 mg; fenofibrate 160 mg""",
    (0.25, "diabetes"): """metformin 1000 mg; insulin glargine; sitagliptin 50 mg;
        empagliflozin 10 mg; glimepiride 2 mg; insulin lispro; gliclazide 30 mg;
        repaglinide 1 mg""",
    (0.35, "pain"): """metamizole 500 mg; ibuprofen 400 mg; paracetamol 500 mg; oxycodone 10 mg;
        pregabalin 75 mg; tramadol 50 mg; diclofenac 75 mg; oxycodone/naloxone 10/5 mg;
        gabapentin 300 mg; fentanyl 25 mcg; morphine 10 mg; analgesic; naproxen 500 mg;
        hydromorphone 4 mg; celecoxib 100 mg; buprenorphine 5 mcg; codeine 30 mg""",
    (0.25, "psychiatric disorder"): """citalopram 20 mg; mirtazapine 15 mg; lorazepam 1 mg;
        zopiclone 7.5 mg; sertraline 50 mg; quetiapine 25 mg; venlafaxine 75 mg; risperidone 1 mg;
        duloxetine 30 mg; amitriptyline 25 mg; zolpidem 10 mg; diazepam 5 mg; paroxetine 20 mg;
        olanzapine 5 mg; fluoxetine 20 mg; haloperidol 1 mg""",
    (0.12, "neurological disorder"): """levetiracetam 500 mg; levodopa/benserazide 100/25 mg;
        donepezil 5 mg; lamotrigine 100 mg; memantine 10 mg; pramipexole 0.35 mg;
        carbamazepine 200 mg; phenytoin 100 mg""",
    (0.4, "digestive disorder"): """pantoprazole 40 mg; omeprazole 20 mg; metoclopramide 10 mg;
        lactulose; esomeprazole 20 mg; ondansetron 4 mg; loperamide 2 mg; famotidine 20 mg""",
    (0.18, "lung disease"): """salbutamol; tiotropium 18 mcg; prednisolone 5 mg;
        budesonide/formoterol 160/4.5 mcg; montelukast 10 mg; theophylline 200 mg""",
    (0.12, "infection"): """antibiotic; amoxicillin/clavulanic acid 875/125 mg;
        ciprofloxacin 500 mg; cefuroxime 500 mg; clarithromycin 250 mg; doxycycline 100 mg;
        fluconazole 100 mg; nitrofurantoin 50 mg""",
    (0.45, "other conditions"): """levothyroxine 75 mcg; allopurinol 100 mg; tamsulosin 0.4 mg;
        colecalciferol 1000 IU; folic acid 5 mg; finasteride 5 mg; methotrexate 10 mg;
        cetirizine 10 mg; tamoxifen 20 mg; colchicine 0.5 mg; letrozole 2.5 mg; febuxostat 80 mg""",
}

# Log odds ratios. The intercept is for a man of 72 with no drugs.
EFFECTS = {
    "Fall": {
        "(Intercept)": -3.3,
        "age, per year": 0.035,
        "sex_female": 0.25,
        "levetiracetam": 1.1,
        "lorazepam": 1.0,
        "zopiclone": 0.9,
        "levodopa": 0.9,
        "oxycodone": 0.7,
        "citalopram": 0.6,
    },
    "Bleeding": {
        "(Intercept)": -2.6,
        "age, per year": 0.02,
        "warfarin": 1.5,
        "rivaroxaban": 1.3,
        "edoxaban": 1.3,
        "dabigatran": 1.1,
        "apixaban": 1.0,
        "acetylsalicylic acid": 0.8,
        "clopidogrel": 0.7,
        "ibuprofen": 0.5,
    },
}
TERMS = {
    "Fall": ("Fall",),
    "Bleeding": ("Gastrointestinal haemorrhage", "Epistaxis", "Haematuria", "Haematoma"),
}
OTHER_TERMS = ("Nausea", "Dizziness", "Dyspnoea", "Rash", "Diarrhoea", "Hyponatraemia", "Syncope")

CYP_ROLES = {
    ("CYP2C9", "substrate"): "warfarin celecoxib glimepiride phenytoin diclofenac ibuprofen",
    ("CYP2C9", "inhibitor"): "amiodarone fluconazole",
    ("CYP2C19", "substrate"): "omeprazole pantoprazole diazepam citalopram clopidogrel",
    ("CYP2C19", "inhibitor"): "fluconazole fluoxetine omeprazole",
    ("CYP2D6", "substrate"): "metoprolol nebivolol tramadol venlafaxine risperidone codeine",
    ("CYP2D6", "inhibitor"): "paroxetine fluoxetine duloxetine sertraline amiodarone",
    ("CYP3A4", "substrate"): "simvastatin atorvastatin quetiapine ticagrelor eplerenone amlodipine",
    ("CYP3A4", "inhibitor"): "clarithromycin verapamil diltiazem fluconazole amiodarone",
}
